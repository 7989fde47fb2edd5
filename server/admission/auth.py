"""The server's secret, the token and the keys that derive from it, and the checks of a token and an origin."""

import hmac
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from contextcodec.server.settings import Settings
from contextcodec.streaming.addresses import is_loopback
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.protocol import Close, SessionError

SECRET_VARIABLE = "CONTEXTCODEC_SECRET"
MIN_SECRET_LENGTH = 16
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip")
_KEY = re.compile("([0-9a-f]{1,12})-[0-9a-f]{32}")


def load_secret(path: Path) -> str:
    """The secret from the environment, or else the one kept at `path`, which is made on first use."""
    secret, place = os.environ.get(SECRET_VARIABLE), SECRET_VARIABLE
    if secret is None:
        try:
            if not path.exists():
                keep_private(path, f"{secrets.token_urlsafe(32)}\n".encode())
            secret, place = path.read_text().strip(), str(path)
        except OSError as error:
            raise CodecError(f"cannot keep a secret in {path} ({error.strerror}): set {SECRET_VARIABLE}") from error
    if len(secret) < MIN_SECRET_LENGTH:
        raise CodecError(f"the secret in {place} must have at least {MIN_SECRET_LENGTH} characters")
    return secret


def keep_private(path: Path, content: bytes) -> None:
    """Make a file that only its owner can read, unless it is there already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}")
    draft.touch(mode=0o600, exist_ok=False)
    try:
        draft.write_bytes(content)
        # A hard link appears whole and never replaces, so replicas that start together all keep the first one's.
        with suppress(FileExistsError):
            path.hardlink_to(draft)
    finally:
        draft.unlink()


def sign(secret: str, text: str) -> str:
    return hmac.new(os.fsencode(secret), text.encode(), "sha256").hexdigest()[:32]


def access_token(secret: str) -> str:
    return sign(secret, "access")


def make_key(secret: str, subject: str, expires: int) -> str:
    """A key to a room, or a ticket for one caller in it. It holds until `expires`, in Unix seconds."""
    return f"{expires:x}-{sign(secret, f'key {expires:x} {subject}')}"


def key_expiry(secret: str, subject: str, key: str) -> int | None:
    """When a key ends, if it was made for this subject."""
    if not (found := _KEY.fullmatch(key)):
        return None
    expires = int(found[1], 16)
    return expires if hmac.compare_digest(key, make_key(secret, subject, expires)) else None


def bearer(headers: Mapping[str, str]) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else None


def is_forwarded(headers: Mapping[str, str]) -> bool:
    return any(header.startswith(_PROXY_HEADERS) for header in headers)


class Auth:
    def __init__(self, settings: Settings) -> None:
        self._token = access_token(settings.secret).encode()
        self._settings = settings
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}

    def admits(self, headers: Mapping[str, str], token: str | None) -> bool:
        return self._is_local(headers) or hmac.compare_digest((token or "").encode(), self._token)

    def check_token(self, headers: Mapping[str, str], token: str | None) -> None:
        if not self.admits(headers, token):
            reason = f"the token is {'wrong' if token else 'missing'}; run `contextcodec token` on the server"
            raise SessionError(Close.UNAUTHORISED, reason)

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """A browser lets any page open a WebSocket to any server, but names the page's origin."""
        origin, host = headers.get("origin"), headers.get("host", "").lower()
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self._origins):
            raise SessionError(Close.FOREIGN_ORIGIN, "pages of this origin may not connect; see --allow-origin")

    def _is_local(self, headers: Mapping[str, str]) -> bool:
        # A page whose own name was pointed at 127.0.0.1 passes the origin check, but still sends that name as Host.
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return not self._settings.require_token and is_loopback(name) and not is_forwarded(headers)
