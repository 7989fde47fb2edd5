"""Two servers behind one address. A plain TCP relay stands for the proxy."""

import select
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

from contextcodec.server.runner import Server
from contextcodec.server.settings import Settings
from tests.support import SECRET, serving


@contextmanager
def replicas():
    """`url` leads to the first server until `switch()`. `drain()` is its SIGTERM, and `old` its thread."""
    first = Server(Settings(SECRET, port=0, require_token=False))
    old, targets = threading.Thread(target=first.run), [first.url]

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            port = int(targets[-1].rpartition(":")[2])
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                others = {far: self.request, self.request: far}
                while data := (end := select.select(others, [], [])[0][0]).recv(65536):
                    others[end].sendall(data)

    with ExitStack() as stack:
        relay = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay))
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=[0.02]).start()
        stack.callback(relay.shutdown)
        old.start()
        stack.callback(old.join)
        stack.callback(first.stop)
        second = stack.enter_context(serving())
        yield SimpleNamespace(
            url=f"ws://127.0.0.1:{relay.server_address[1]}",
            old=old,
            new=second,
            switch=lambda: targets.append(second),
            drain=first.drain,
        )
