"""What clients may take: connections and rooms for each address, and handshakes in all."""

import ipaddress
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from contextcodec.server.admission.auth import is_forwarded
from contextcodec.server.admission.load import busy
from contextcodec.server.settings import Settings
from contextcodec.server.transport.connection import Carrier, Connection
from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.protocol import Close, SessionError

MAX_HANDSHAKES = 256
"""Connections that have yet to say hello. They have their own bound, so that they take no session's place."""


def allow_sockets(count: int) -> None:
    """Raise this process's limit on open files, as far as the system lets it. It is often 1024, and 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def client_of(carrier: Carrier) -> str | None:
    """The address that limits are counted by. A program on this machine has none, and no limit."""
    if is_loopback(carrier.address) and not is_forwarded(carrier.headers):
        return None
    try:
        address = ipaddress.ip_address(carrier.address)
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

    def hold(self, connection: Connection, thing: str) -> None:
        """Until the connection ends."""
        if (client := client_of(connection.carrier)) is not None:
            held = self._held.setdefault(client, Counter())
            if thing not in held and len(held) >= self._limit:
                raise SessionError(Close.OVER_LIMIT, f"one address may have {self._limit} {self._things} at once")
            held[thing] += 1
            connection.held.callback(self._release, client, thing)

    def _release(self, client: str, thing: str) -> None:
        self._held[client] -= Counter([thing])
        if not self._held[client]:
            del self._held[client]


class Limits:
    def __init__(self, settings: Settings) -> None:
        self.connections = Quota(settings.max_client_connections, "connections")
        self.rooms = Quota(settings.max_client_rooms, "rooms")
        self._handshakes = 0

    @contextmanager
    def handshake(self) -> Iterator[None]:
        if self._handshakes >= MAX_HANDSHAKES:
            raise busy("too many clients are connecting")
        self._handshakes += 1
        try:
            yield
        finally:
            self._handshakes -= 1
