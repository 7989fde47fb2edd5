"""When a caller who has lost the room joins it again."""

from contextcodec.streaming.protocol import Close

_FINAL = {
    *(Close.TEXT, Close.TOO_BIG, Close.BAD_HANDSHAKE, Close.BAD_VERSION, Close.WRONG_MODEL, Close.UNAUTHORISED),
    *(Close.FOREIGN_ORIGIN, Close.BAD_MESSAGE, Close.ROOM_FULL, Close.REPLACED, Close.EXPIRED),
    *(Close.REMOVED, Close.LOCKED),
}
"""Another try would meet the same answer. Any other code may be a proxy's, or a later server's."""


def rejoin_wait_s(code: int, down_s: float, chance: float) -> float | None:
    """None if the call is over. `chance`, from 0 to 1, keeps a restarted server from meeting all callers at once."""
    return None if code in _FINAL else (0.5 if down_s < 30 else 4) * (0.5 + chance)
