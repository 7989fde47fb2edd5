"""What an operator can choose."""

from dataclasses import dataclass, field

from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.bundle import DEFAULT_MODEL

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000
DEFAULT_MAX_SESSIONS, DEFAULT_MAX_CALLERS = 1000, 1000


@dataclass(frozen=True)
class Settings:
    secret: str = field(repr=False)
    """What tokens derive from."""
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    """0 takes any free port."""
    model: str = DEFAULT_MODEL
    max_sessions: int = DEFAULT_MAX_SESSIONS
    require_token: bool = False
    """Ask even this machine's own clients for the token."""
    allowed_origins: tuple[str, ...] = ()
    """The origins of web pages that may connect, besides the server's own."""
    handshake_timeout_s: float = 10
    idle_timeout_s: float = 60
    max_callers: int = DEFAULT_MAX_CALLERS
    """In all rooms together."""
    heartbeat_timeout_s: float = 30

    @property
    def trusts_own_machine(self) -> bool:
        return is_loopback(self.host) and not self.require_token
