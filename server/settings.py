"""What an operator can choose. docs/reference/server.md explains each."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.codec.bundle import DEFAULT_MODEL
from contextcodec.streaming.errors import CodecError

_HOST_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9-]{1,63}\.)*[a-z][a-z0-9-]{0,62}")


@dataclass(frozen=True)
class Https:
    folder: Path
    """Where the server keeps the certificates that it makes, unless it is given one."""
    names: tuple[str, ...] = ()
    """Besides this machine's own. Each is a `public_name`."""
    certificate: Path | None = None
    key: Path | None = None
    """If it is not in the certificate's file."""

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise CodecError("--key goes with --certificate")


def public_name(text: str) -> str:
    """As a certificate spells it."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(text.strip("[]").partition("%")[0]))
    with suppress(UnicodeError):
        if _HOST_NAME.fullmatch(name := text.lower().removesuffix(".").encode("idna").decode()):
            return name
    raise CodecError(f"a name is like calls.example or 203.0.113.7, with no scheme or port, unlike {text!r}")


@dataclass(frozen=True)
class Settings:
    secret: str = field(repr=False)
    """What tokens and keys derive from."""
    host: str = "127.0.0.1"
    port: int = 8000
    """0 takes any free port."""
    model: str = DEFAULT_MODEL
    max_sessions: int = 1000
    require_token: bool = True
    """Behind a proxy or a tunnel every client looks local, so not even this machine's own are trusted unless asked."""
    allowed_origins: tuple[str, ...] = ()
    """The origins of web pages that may connect, besides the server's own."""
    handshake_timeout_s: float = 30
    """At 2.4 kbit/s, TCP can take over 10 s to resend one lost packet."""
    idle_timeout_s: float = 60
    max_callers: int = 1000
    """In all rooms together."""
    heartbeat_timeout_s: float = 30
    fade_timeout_s: float = 90
    """In place of that, for a caller whose speech is in datagrams."""
    datagrams: bool = True
    udp_port: int = 0
    """For SRTP, with WebTransport on the next. 0 takes the number of the TCP port."""
    udp_host: str | None = None
    """Where callers reach those ports, if not at the host of their WebSocket."""
    max_client_connections: int = 64
    max_client_rooms: int = 16
    link_lifetime_s: int = 7 * 24 * 3600
    rules_folder: Path | None = None
    """Where to keep what hosts have decided for their rooms."""
    drain_timeout_s: int = 25
    """Under the 30 s that Kubernetes allows by default."""
    trusted_proxies: tuple[str, ...] = ("127.0.0.1", "::1")
    """The addresses and networks whose X-Forwarded-For is believed."""
    peers: tuple[str, ...] = ()
    """The replicas, as HOST:PORT. A name may stand for several, this one among them."""
    https: Https | None = None

    def __post_init__(self) -> None:
        if not self.require_token and not is_loopback(self.host):
            raise CodecError(f"only a server on loopback may go without its token, and {self.host!r} is not loopback")
        try:
            for proxy in self.trusted_proxies:
                ipaddress.ip_network(proxy)
        except ValueError as error:
            raise CodecError(f"a trusted proxy is an address or a network, such as 10.0.0.0/8: {error}") from error
