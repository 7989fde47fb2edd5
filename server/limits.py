"""What one client may take: connections and rooms."""

import ipaddress
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import HTTPConnection

from contextcodec.server.access import is_forwarded
from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.protocol import Close, SessionError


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
