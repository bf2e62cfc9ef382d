"""A real gateway on loopback, in a thread of the test's process so that tests can patch it."""

import socket
from contextlib import contextmanager
from threading import Thread

import httpx2

from cnasv.cli.sockets import listen
from cnasv.gateway.app import create_app
from cnasv.gateway.server import create_server


class Gateway:
    """A running gateway, with an admin's HTTP client and raw socket access."""

    def __init__(self, backends, server, port):
        self.backends = backends
        self.server = server
        self.port = port
        self.token = backends.settings.get_admin_token()
        self.admin = self.create_client(self.token)

    def create_client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = f"http://127.0.0.1:{self.port}/api/v1/"
        return httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def start_request(self, method, route, body=b"", content_type="", content_length=0):
        """Send a header and the start of a body, and return the open socket."""
        lines = [
            f"{method} /api/v1/{route} HTTP/1.1",
            "Host: gateway",
            f"Authorization: Bearer {self.token}",
            f"Content-Type: {content_type}",
            f"Content-Length: {content_length}",
        ]
        connection = self.connect()
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        return connection


@contextmanager
def run_gateway(backends):
    """Serve `backends` on a free loopback port until the context exits."""
    server = create_server(create_app(backends))
    with listen("127.0.0.1", 0) as listener:
        gateway = Gateway(backends, server, listener.getsockname()[1])
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with gateway.admin:
                yield gateway
        finally:
            server.should_exit = True
            thread.join()
