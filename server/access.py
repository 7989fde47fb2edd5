"""Who may use the server: its own machine freely, and anyone else with the token."""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from contextcodec.server.settings import Settings
from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.errors import CodecError

if TYPE_CHECKING:
    from starlette.requests import HTTPConnection

SECRET_VARIABLE = "CONTEXTCODEC_SECRET"
MIN_SECRET_LENGTH = 16
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip")


def load_secret(path: Path) -> str:
    """The secret from the environment, or else the one kept at `path`, which is made on first use."""
    secret, place = os.environ.get(SECRET_VARIABLE), SECRET_VARIABLE
    if secret is None:
        try:
            if not path.exists():
                _make_secret(path)
            secret, place = path.read_text().strip(), str(path)
        except OSError as error:
            raise CodecError(f"cannot keep a secret in {path} ({error.strerror}): set {SECRET_VARIABLE}") from error
    if len(secret) < MIN_SECRET_LENGTH:
        raise CodecError(f"the secret in {place} must have at least {MIN_SECRET_LENGTH} characters")
    return secret


def _make_secret(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}")
    draft.touch(mode=0o600, exist_ok=False)
    try:
        draft.write_text(secrets.token_urlsafe(32) + "\n")
        # A link appears whole and never replaces, so replicas that start together all keep the first one's.
        with suppress(FileExistsError):
            path.hardlink_to(draft)
    finally:
        draft.unlink()


def access_token(secret: str) -> str:
    return hmac.new(os.fsencode(secret), b"access", "sha256").hexdigest()[:32]


class Gate:
    def __init__(self, settings: Settings) -> None:
        self._token = access_token(settings.secret).encode()
        self._trusts_own_machine = settings.trusts_own_machine
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}

    def admits(self, connection: "HTTPConnection", token: str | None) -> bool:
        return self._is_local(connection) or hmac.compare_digest((token or "").encode(), self._token)

    def accepts_origin(self, connection: "HTTPConnection") -> bool:
        """A browser lets any page open a WebSocket to any server, but names the page's origin."""
        origin, host = connection.headers.get("origin"), connection.headers.get("host", "").lower()
        return origin is None or origin.lower() in (f"http://{host}", f"https://{host}", *self._origins)

    def _is_local(self, connection: "HTTPConnection") -> bool:
        # A page whose own name was pointed at 127.0.0.1 passes the origin check, but still sends that name as Host.
        host = connection.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return (
            self._trusts_own_machine
            and is_loopback(name)
            and not any(header.startswith(_PROXY_HEADERS) for header in connection.headers)
        )
