"""Turns a line's packets into a steady signal: it puts them in order, conceals what is missing and absorbs drift."""

import numpy as np

from contextcodec.gateway.media.codecs import PACKETS_A_SECOND, Format, Pcm

FRAME_PACKETS = 2
_MAX_MARGIN, _MAX_GAP, _MAX_BACKLOG, _URGENT = 5, 25, 50, 5
"""In packets of 20 ms: kept in hand for reordering; a gap that is believed; held at all; shed even from speech."""
_WATCHED_READS = 25
"""Delay is spare when this many reads in a row did not need it."""
_FADE_PACKETS = 3


class PacketBuffer:
    """Places are counted in bytes of the format. Its clock is `read`, which the gateway calls every 40 ms."""

    def __init__(self, codec: Format) -> None:
        self.codec = codec
        self._packet = self._margin = codec.packet_bytes
        self._chunks: dict[int, bytes] = {}
        self._head = self._end = self._shift = 0
        self._priming = False
        self._reads, self._least, self._spare = 0, 0, 0
        self._heard: Pcm = np.zeros(0, np.int16)
        self._guessed = 0  # Samples since `_heard`.

    @property
    def unread_frames(self) -> int:
        waiting = max(self._end - self._head, 0) + self._priming * (FRAME_PACKETS * self._packet + self._margin)
        return -(-waiting // (FRAME_PACKETS * self._packet))

    def append(self, payload: bytes) -> None:
        """The next piece of a stream that loses and reorders nothing."""
        self.push(self._end - self._shift, payload)

    def push(self, place: int, payload: bytes, *, restart: bool = False) -> None:
        """The newest packet so far. It is always played: if its place makes no sense, it follows the one before."""
        at, tail = place + self._shift, max(self._head, self._end)
        if restart or not self._end or not tail <= at <= tail + _MAX_GAP * self._packet:
            self._priming |= self._head >= self._end
            at, self._shift = tail, tail - place
        self._chunks[at], self._end = payload, at + len(payload)
        if self._end - self._head > _MAX_BACKLOG * self._packet:
            self._skip_to(at)

    def fill(self, place: int, payload: bytes) -> None:
        """A packet that was overtaken. If its turn has passed, the next such one is waited for longer."""
        at = place + self._shift
        if self._head <= at < self._end:
            self._chunks[at] = payload
        elif at < self._head and self._margin < _MAX_MARGIN * self._packet:
            self._margin += self._packet
            self._priming = True

    def read(self, quiet: bool) -> Pcm:
        """The next 40 ms. `quiet` says that nobody is speaking, so that delay can be shed unheard."""
        size = FRAME_PACKETS * self._packet
        if self._priming:
            self._head, self._priming = min(self._head, self._end - size - self._margin), False
            self._reads = self._spare = 0
        elif self._spare and (quiet or self._spare >= _URGENT * self._packet):
            self._skip_to(self._head + self._spare)
        stop, pieces, payload = self._head + size, [], b""
        while self._head < stop:
            if chunk := self._chunks.pop(self._head, None):
                if len(chunk) > stop - self._head:
                    chunk, self._chunks[stop] = chunk[: stop - self._head], chunk[stop - self._head :]
                payload += chunk
                self._head += len(chunk)
                continue
            if payload:
                pieces.append(self._decode(payload))
            self._chunks = {at: chunk for at, chunk in self._chunks.items() if at > self._head}
            resume, payload = min([stop, *self._chunks]), b""
            pieces.append(self._conceal((resume - self._head) * self.codec.rate // PACKETS_A_SECOND // self._packet))
            self._head = resume
        if payload:
            pieces.append(self._decode(payload))
        self._watch()
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _watch(self) -> None:
        extra = self._end - self._head - self._margin
        self._least = min(self._least, extra) if self._reads else extra
        self._reads = (self._reads + 1) % _WATCHED_READS
        if not self._reads:
            self._spare = self._least
        self._spare = max(min(self._spare, extra), 0) // self._packet * self._packet

    def _skip_to(self, head: int) -> None:
        kept = ((at, chunk) for at, chunk in self._chunks.items() if at + len(chunk) > head)
        self._chunks = {max(at, head): chunk[max(head - at, 0) :] for at, chunk in kept}
        self._head, self._reads, self._spare = head, 0, 0

    def _decode(self, payload: bytes) -> Pcm:
        self._heard, self._guessed = self.codec.decode(payload), 0
        return self._heard

    def _conceal(self, count: int) -> Pcm:
        """The last period of the signal over and over, fading out."""
        fade = _FADE_PACKETS * self.codec.rate // PACKETS_A_SECOND
        start, self._guessed = self._guessed, self._guessed + count
        if start >= fade or len(self._heard) < self.codec.rate // PACKETS_A_SECOND:
            return np.zeros(count, np.int16)
        period, times = _period(self._heard, self.codec.rate), np.arange(start, start + count)
        guess: Pcm = (self._heard[-period:][times % period] * np.maximum(1 - times / fade, 0)).astype(np.int16)
        return guess


def _period(pcm: Pcm, rate: int) -> int:
    """The lag, from 5 to 15 ms, at which the last 5 ms best repeat."""
    window = rate // 200
    recent = pcm[-4 * window :].astype(np.float64)
    past = recent[:-window]
    energy = np.convolve(past**2, np.ones(window), "valid")
    return 3 * window - int((np.correlate(past, recent[-window:]) / np.sqrt(energy + 1)).argmax())
