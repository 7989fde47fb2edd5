"""What one client may take: connections and rooms."""

import ipaddress
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import HTTPConnection

from contextcodec.server.admission.auth import is_forwarded
from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.protocol import Close, SessionError


def allow_sockets(count: int) -> None:
    """Raise this process's limit on open files, as far as the system lets it. It is often 1024, and 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def client_of(connection: HTTPConnection) -> str | None:
    """The address that limits are counted by. A program on this machine has none, and no limit."""
    host = connection.client.host if connection.client else ""
    if is_loopback(host) and not is_forwarded(connection):
        return None
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "unknown"  # A trusted proxy passed on something else.
    if isinstance(address, ipaddress.IPv6Address):
        # One subscriber has a whole /64.
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address)


class Quota:
    """How many different things each client may hold at once."""

    def __init__(self, limit: int, things: str) -> None:
        self._limit, self._things = limit, things
        self._held: dict[str, Counter[str]] = {}

    @contextmanager
    def hold(self, client: str | None, thing: str) -> Iterator[None]:
        if client is None:
            yield
            return
        held = self._held.setdefault(client, Counter())
        if thing not in held and len(held) >= self._limit:
            raise SessionError(Close.OVER_LIMIT, f"one address may have {self._limit} {self._things} at once")
        held[thing] += 1
        try:
            yield
        finally:
            held[thing] -= 1
            if not held[thing]:
                del held[thing]
            if not held:
                del self._held[client]
