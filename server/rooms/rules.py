"""What a host has decided for a room, and where that is kept, so that it holds after a restart and on any replica."""

import hashlib
import hmac
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import astuple, dataclass, replace

import msgpack

from contextcodec.server.admission.auth import sign
from contextcodec.server.admission.passes import Pass
from contextcodec.server.monitoring.logs import logger
from contextcodec.server.settings import Settings
from contextcodec.streaming.protocol import Close, SessionError
from contextcodec.streaming.storage import open_output

_MARK_BYTES, _SEAL_BYTES, _MAX_MARKS = 6, 16, 16
_MAX_ROOMS = 10_000


def mark(caller: str) -> bytes:
    """Stands for a caller in the rules, which every caller gets to carry."""
    return hashlib.sha256(f"rules {caller}".encode()).digest()[:_MARK_BYTES]


@dataclass(frozen=True)
class Rules:
    serial: int = 0
    """The later rules have the higher one. It follows the clock, so a replica that has forgotten a room counts on."""
    generation: int = 0
    """How many times the invite has been replaced."""
    locked: bool = False
    members: tuple[bytes, ...] = ()
    """Who was there when the room was last locked or its invite replaced, and so may come back."""
    removed: tuple[bytes, ...] = ()
    silenced: tuple[bytes, ...] = ()

    def changed(self, **changes: object) -> "Rules":
        rules = replace(self, serial=max(self.serial + 1, round(1000 * time.time())), **changes)  # type: ignore[arg-type]
        return replace(rules, removed=rules.removed[-_MAX_MARKS:], silenced=rules.silenced[-_MAX_MARKS:])

    def refusal(self, caller: str, held: Pass) -> SessionError | None:
        if held.host:
            return None
        if mark(caller) in self.removed:
            return SessionError(Close.REMOVED, "the host has removed you from the call")
        if mark(caller) in self.members:
            return None
        if held.generation < self.generation and not held.has_token:
            return SessionError(Close.EXPIRED, "the host has replaced this link; ask for the new one")
        return SessionError(Close.LOCKED, "the host has locked the room") if self.locked else None


class Ledger:
    """Rules are kept in memory, in a folder if there is one, and by the callers, who bring them back sealed.

    So with no folder that the replicas share, a server learns a room's rules from the first caller who has them.
    """

    def __init__(self, settings: Settings) -> None:
        self._secret, self._folder = settings.secret, settings.rules_folder
        self._rooms: OrderedDict[str, Rules] = OrderedDict()

    def find(self, room: str, brought: bytes | None = None) -> Rules:
        """The latest, of what is kept and what a caller has brought."""
        stored = b""
        if self._folder:
            with suppress(OSError):
                stored = (self._folder / self._file_name(room)).read_bytes()
        known = max(self._rooms.get(room, Rules()), self._unseal(room, stored), key=lambda rules: rules.serial)
        if (offered := self._unseal(room, brought or b"")).serial > known.serial:
            self.keep(room, known := replace(offered, generation=max(offered.generation, known.generation)))
        return known

    def keep(self, room: str, rules: Rules) -> None:
        self._rooms[room] = rules
        self._rooms.move_to_end(room)
        if len(self._rooms) > _MAX_ROOMS:
            self._rooms.popitem(last=False)
        try:
            if self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
                with open_output(self._folder / self._file_name(room)) as file:
                    file.write(self.seal(room, rules))
        except OSError as error:
            logger.warning("only its callers will keep a room's rules", extra={"fields": {"reason": error.strerror}})

    def seal(self, room: str, rules: Rules) -> bytes:
        body: bytes = msgpack.packb(astuple(rules))
        return self._signature(room, body) + body

    def _unseal(self, room: str, sealed: bytes) -> Rules:
        signature, body = sealed[:_SEAL_BYTES], sealed[_SEAL_BYTES:]
        if not body or not hmac.compare_digest(signature, self._signature(room, body)):
            return Rules()
        return Rules(*msgpack.unpackb(body, use_list=False)[: len(astuple(Rules()))])

    def _signature(self, room: str, body: bytes) -> bytes:
        return bytes.fromhex(sign(self._secret, f"rules {room} {body.hex()}"))

    def _file_name(self, room: str) -> str:
        return sign(self._secret, f"file {room}")
