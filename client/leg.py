"""A caller's datagrams to a room. They can outlast the WebSocket that opened them."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from contextcodec.client.datagrams import Datagrams, SrtpCaller
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.codec.packing import Layout
from contextcodec.streaming.datagrams.format import FIGURE_WRAP
from contextcodec.streaming.datagrams.srtp import KEY_BYTES
from contextcodec.streaming.protocol import Offer, Report, Via


class Leg:
    """Without an offer, or where it cannot be taken up, it never carries anything."""

    def __init__(
        self,
        layout: Layout,
        on_speech: Callable[[int, Speech], None],
        on_report: Callable[[], None],
        report: Callable[[], Report],
    ) -> None:
        """`report` gives the figures since its last call."""
        self.datagrams = Datagrams(layout, on_speech, on_report)
        self.path, self.dropped = self.datagrams.path, Counter[str]()
        self.path.figures, self._report, self._counts = self._figures, report, [0] * 4
        self._opening: asyncio.Task[None] | None = None

    @property
    def healthy(self) -> bool:
        return not self.path.is_stale(time.monotonic())

    def open(self, offer: Offer, host: str) -> None:
        if offer.carrier == Via.SRTP and offer.ssrc is not None and offer.keys and len(offer.keys) == 2 * KEY_BYTES:
            self._opening = asyncio.create_task(self._open(offer.host or host, offer.port, offer.ssrc, offer.keys))

    def close(self) -> None:
        if self._opening:
            self._opening.cancel()
        self.datagrams.close()

    async def _open(self, host: str, port: int, ssrc: int, keys: bytes) -> None:
        with suppress(OSError, UnicodeError):  # No route, or no such name. The WebSocket carries the call.
            await SrtpCaller.open(self.datagrams, host, port, ssrc, keys, lambda reason: self.dropped.update([reason]))

    def _figures(self) -> tuple[int, ...]:
        """While the WebSocket carries the speech, its pings have the news."""
        _, buffer_ms, *new = self._report() if self.path.carrying else Report(0)
        self._counts = [(count + more) % FIGURE_WRAP for count, more in zip(self._counts, new, strict=True)]
        figures = [buffer_ms, *self._counts]
        while figures and not figures[-1]:
            figures.pop()
        return tuple(figures)
