"""What every connection passes through: the checks of its first message, and a close with a reason in the log."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from contextcodec.server.admission.auth import Auth
from contextcodec.server.admission.drain import Drain
from contextcodec.server.admission.limits import Limits, client_of
from contextcodec.server.monitoring.call_stats import CallStats, Kind
from contextcodec.server.monitoring.logs import log_call, logger
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.server.settings import Settings
from contextcodec.server.transport.connection import Carrier, Connection
from contextcodec.streaming.codec.bundle import Manifest
from contextcodec.streaming.protocol import Close, Hello, Join, SessionError

Greeting = TypeVar("Greeting", Hello, Join)


class Admission:
    def __init__(self, settings: Settings, manifest: Manifest, monitor: Monitor) -> None:
        self.auth, self.limits, self.drain = Auth(settings), Limits(settings), Drain(settings, monitor)
        self._settings, self._manifest, self._monitor = settings, manifest, monitor

    @contextmanager
    def accept(self, carrier: Carrier, kind: Kind) -> Iterator[Connection]:
        """Whatever ends the block becomes the close code."""
        # Even a refusal is accepted first: a browser cannot read the status of a failed upgrade.
        connection = Connection(carrier, self._manifest.bitrates, record := CallStats(kind))
        code, reason = Close.DONE, ""
        try:
            with connection.held:
                yield connection
        except SessionError as error:
            code, reason = error.code, str(error)
        except TimeoutError:
            code, reason = Close.TIMEOUT, "the client neither sent nor read in time"
        except Exception:  # noqa: BLE001
            logger.exception("call failed", extra={"fields": {"call": record.id}})
            code, reason = Close.INTERNAL, f"internal error in session {record.id}"
        moved = connection.asked_to_move and code in (Close.DONE, Close.REPLACED, Close.VANISHED)
        outcome = "moved" if moved else code.name.lower()
        log_call(record, outcome, reason, admitted=self._monitor.end(record, outcome), client=client_of(carrier))
        connection.close(code, reason)

    async def greeting(self, connection: Connection, expected: type[Greeting]) -> Greeting:
        """The client's first message."""
        self.auth.check_origin(connection.carrier.headers)
        self.limits.connections.hold(connection, connection.id)
        try:
            with self.limits.handshake():
                async with asyncio.timeout(self._settings.handshake_timeout_s):
                    message = await connection.receive()
        except SessionError as error:
            if error.code is Close.BAD_MESSAGE:
                raise SessionError(Close.BAD_HANDSHAKE, f"bad {expected.__name__.lower()}: {error}") from error
            raise
        if not isinstance(message, expected):
            raise SessionError(Close.BAD_HANDSHAKE, f"the first message must be {expected.__name__.lower()}")
        if self.drain.begun:
            raise SessionError(Close.RESTART, "the server is shutting down")
        return message

    def check_model(self, model: str | None) -> None:
        if model != self._manifest.id:
            raise SessionError(Close.WRONG_MODEL, f"this server runs model {self._manifest.id}, not {model!r}")
