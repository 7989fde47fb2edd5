"""Connects each call along its route, within the call limit, and accounts for it."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from contextcodec.gateway import signals
from contextcodec.gateway.config import ECHO, Config
from contextcodec.gateway.legs import Call, Echo, Leg
from contextcodec.gateway.media.lines import Line
from contextcodec.gateway.media.pipeline import Media
from contextcodec.gateway.signals import Dial, HangUp, RefusedError
from contextcodec.server.monitoring.call_stats import CallStats, Kind
from contextcodec.server.monitoring.latency import framing_ms
from contextcodec.server.monitoring.logs import log_call
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.streaming.protocol import Report

RING_S = 180
LAST_WORDS_S = 10
"""The most that a hang-up waits for the other leg to play what it holds."""
_CLOSES = {
    signals.FULL: "busy",
    signals.LINK_FULL: "busy",
    signals.NO_ROUTE: "no_route",
    signals.TRUNK_DOWN: "trunk_down",
    signals.TRUNK_LOST: "trunk_down",
    signals.FORGOTTEN: "trunk_down",
    signals.UNDELIVERED: "trunk_down",
    signals.ROOM_DOWN: "room_down",
    signals.PEER_SILENT: "timeout",
    signals.NO_MEDIA: "timeout",
    signals.STOPPING: "restart",
    signals.FAULT: "internal",
}
_DONE, _UNANSWERED = "done", "unanswered"


@dataclass
class _Account:
    record: CallStats
    details: dict[str, str | int]
    placed_at: float
    hung_up_at: float = math.inf
    reported: Counter[str] = field(default_factory=Counter)


class Router:
    def __init__(self, config: Config, media: Media, monitor: Monitor) -> None:
        self.exits: dict[str, Callable[[], Leg]] = {ECHO: Echo}
        """What makes a leg to each destination. It may raise `RefusedError`."""
        self.calls: dict[Call, _Account] = {}
        self.refusal: HangUp | None = None
        """While it is set, every new call gets it."""
        self.now = 0.0
        self._config, self._media, self._monitor = config, media, monitor
        monitor.closes.update(dict.fromkeys([*_CLOSES.values(), _UNANSWERED], 0))

    def place(self, origin: str, caller: Leg, dial: Dial) -> None:
        details: dict[str, str | int] = {"origin": origin, "number": dial.number}
        account = _Account(CallStats(Kind.PHONE, dial.call), details, self.now)
        try:
            details["to"] = destination = self._route(origin, dial)
            callee = self.exits[destination]()
        except RefusedError as error:
            self._log(account, error.why, answered=False)
            caller.take(error.why)
            caller.release()
            return
        call = Call(caller, callee, self._on_leave, self._on_end)
        self.calls[call] = account
        for line in _lines(call):
            self._media.join(line)
        self._monitor.admit(account.record)
        self._note_framing(call, account)
        callee.take(dataclasses.replace(dial, hops=dial.hops - 1))

    def review(self, call: Call) -> None:
        """Call it every two seconds for each call."""
        account = self.calls[call]
        self._report(call, account)
        self._note_framing(call, account)
        if not call.answered and self.now - account.placed_at > RING_S:
            call.end(signals.NO_ANSWER)

    def end_played(self) -> None:
        """End the calls whose last words have been sent to their line."""
        for call, account in list(self.calls.items()):
            if call.ending:
                account.hung_up_at = min(account.hung_up_at, self.now)
                if not call.playing or self.now - account.hung_up_at > LAST_WORDS_S:
                    call.end(call.ending)

    def end_all(self, why: HangUp) -> None:
        for call in list(self.calls):
            call.end(why)

    def _route(self, origin: str, dial: Dial) -> str:
        routes = (route for route in self._config.route if origin in route.origins)
        if not (route := next((route for route in routes if route.number.regex.fullmatch(dial.number)), None)):
            raise RefusedError(signals.NO_ROUTE)
        if not dial.hops:
            raise RefusedError(signals.LOOP)
        if self.refusal or len(self.calls) >= self._config.max_calls:
            raise RefusedError(self.refusal or signals.FULL)
        return route.to

    def _note_framing(self, call: Call, account: _Account) -> None:
        for line in _lines(call):
            account.record.framing_ms = framing_ms(call.other(line).packet_frames, self._media.layout.manifest)

    def _report(self, call: Call, account: _Account) -> None:
        if mixers := [line.mixer for line in _lines(call)]:
            counts = sum((mixer.counts for mixer in mixers), Counter[str]())
            new, account.reported = counts - account.reported, counts
            delay_ms = max(mixer.delay_ms for mixer in mixers)
            report = Report(0, delay_ms, new["played"] + new["trimmed"], new["concealed"], new["late"], new["shed"])
            self._monitor.playout(account.record, report)

    def _on_leave(self, leg: Leg) -> None:
        if isinstance(leg, Line):
            if leg.call and not leg.call.ending:
                self._media.finish(leg)
            self._media.leave(leg)

    def _on_end(self, call: Call, why: HangUp) -> None:
        account = self.calls.pop(call)
        self._report(call, account)
        if lines := _lines(call):
            account.details["spoken"] = sum(line.spoken for line in lines)
        self._log(account, why, call.answered)

    def _log(self, account: _Account, why: HangUp, answered: bool) -> None:
        close = _CLOSES.get(why, _DONE if answered else _UNANSWERED)
        admitted = self._monitor.end(account.record, close)
        log_call(account.record, close, why.text, admitted=admitted, **account.details)


def _lines(call: Call) -> list[Line]:
    return [leg for leg in call.legs if isinstance(leg, Line)]
