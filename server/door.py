"""What every connection passes through: the handshake's checks, and a close with a reason and a line in the log."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

from fastapi import WebSocket

from contextcodec.server.access import Gate
from contextcodec.server.link import Link
from contextcodec.server.metrics import Metrics
from contextcodec.server.settings import Settings
from contextcodec.streaming.bundle import Manifest
from contextcodec.streaming.protocol import Close, Hello, Join, SessionError

logger = logging.getLogger("contextcodec.server")

MAX_HANDSHAKES = 256
"""Connections that have yet to say hello. They have their own bound, so that they take no session's place."""

Greeting = TypeVar("Greeting", Hello, Join)


class Door:
    def __init__(self, settings: Settings, manifest: Manifest, gate: Gate, metrics: Metrics) -> None:
        self._settings, self._manifest, self._gate, self._metrics = settings, manifest, gate, metrics
        self._handshakes = 0

    @asynccontextmanager
    async def visit(self, socket: WebSocket, mode: str) -> AsyncIterator[tuple[Link, str]]:
        """The connection and its id. Whatever ends the block becomes the close code."""
        # Even a refusal is accepted first: a browser cannot read the status of a failed upgrade.
        await socket.accept()
        link = Link(socket, self._manifest.bitrates, self._metrics)
        name, started = secrets.token_hex(4), time.monotonic()
        code, reason = Close.DONE, ""
        try:
            yield link, name
        except SessionError as error:
            code, reason = error.code, str(error)
        except TimeoutError:
            code, reason = Close.TIMEOUT, "the client neither sent nor read in time"
        except Exception:
            logger.exception("session=%s failed", name)
            code, reason = Close.INTERNAL, f"internal error in session {name}"
        self._metrics.closes[code].inc()
        seconds = time.monotonic() - started
        logger.info("session=%s mode=%s seconds=%.1f close=%s %r", name, mode, seconds, code.name.lower(), reason)
        await link.close(code, reason)

    async def greeting(self, link: Link, kind: type[Greeting]) -> Greeting:
        """The client's first message."""
        if not self._gate.accepts_origin(link.socket):
            raise SessionError(Close.FOREIGN_ORIGIN, "pages of this origin may not connect; see --allow-origin")
        if self._handshakes >= MAX_HANDSHAKES:
            raise SessionError(Close.BUSY, "too many clients are connecting; try again later")
        self._handshakes += 1
        try:
            async with asyncio.timeout(self._settings.handshake_timeout_s):
                message = await link.receive()
        except SessionError as error:
            if error.code is Close.BAD_MESSAGE:
                raise SessionError(Close.BAD_HANDSHAKE, f"bad {kind.__name__.lower()}: {error}") from error
            raise
        finally:
            self._handshakes -= 1
        if not isinstance(message, kind):
            raise SessionError(Close.BAD_HANDSHAKE, f"the first message must be {kind.__name__.lower()}")
        return message

    def admits(self, link: Link, token: str | None) -> bool:
        return self._gate.admits(link.socket, token)

    def check_token(self, link: Link, token: str | None) -> None:
        if not self.admits(link, token):
            raise SessionError(
                Close.UNAUTHORISED, "the token is missing or wrong; run `contextcodec token` on the server"
            )

    def check_model(self, model: str | None) -> None:
        if model != self._manifest.id:
            raise SessionError(Close.WRONG_MODEL, f"this server runs model {self._manifest.id}, not {model!r}")
