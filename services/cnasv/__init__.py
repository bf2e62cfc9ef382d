"""The CNASV service: gateway, monitor, worker, client and command line."""
