"""Inspects the sockets of running processes."""


def get_local_addresses(*processes):
    """Return the IP addresses that the sockets of the psutil `processes` are bound to."""
    sockets = [socket for process in processes for socket in process.net_connections()]
    return {socket.laddr.ip.removeprefix("::ffff:") for socket in sockets}
