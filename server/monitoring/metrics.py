"""The metrics as Prometheus reads them. Labels come from fixed sets, and every series starts at zero."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from contextcodec import __version__
from contextcodec.server.monitoring.call_stats import Kind
from contextcodec.server.monitoring.logs import dropped_lines
from contextcodec.server.monitoring.monitor import Monitor
from contextcodec.streaming.protocol import Via


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, text: str, label: str, values: Mapping[str, float]
) -> Metric:
    family = kind(f"contextcodec_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _counters(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    return _family(CounterMetricFamily, name, text, label, values)


def _counter(name: str, text: str, value: float) -> Metric:
    return CounterMetricFamily(f"contextcodec_{name}", text, value)


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"contextcodec_{name}", text, value)


class _Collector(Collector):
    def __init__(self, monitor: Monitor, troubled: Callable[[], int]) -> None:
        self._monitor, self._troubled = monitor, troubled

    def collect(self) -> Iterator[Metric]:
        monitor, totals = self._monitor, self._monitor.totals()
        kinds = Counter(record.kind for record in monitor.calls)
        build = {"version": __version__, "model": monitor.model_id}
        yield InfoMetricFamily("contextcodec_build", "The release and the model", build)
        yield _family(GaugeMetricFamily, "sessions", "Open calls", "mode", {kind.value: kinds[kind] for kind in Kind})
        yield _gauge("session_limit", "Sessions that the engine would carry at once", monitor.session_limit())
        yield _gauge("load_ratio", "The share of capacity in use", monitor.load())
        yield _gauge("rooms", "Rooms with someone in them", monitor.room_count())
        yield _gauge("troubled_calls", "Calls with a fault in the last 10 s", self._troubled())
        yield _counters("closes", "Calls that ended or were refused", "reason", monitor.closes)
        yield _counter("steps", "Steps of the engine", monitor.steps)
        coded = {"encode": monitor.frames_encoded, "decode": monitor.frames_decoded}
        yield _counters("frames", "Frames through the model", "step", coded)
        yield _counter("live_frames", "Frames of live sessions through the engine", monitor.frames_live)
        yield _counter("overdue_frames", "Live frames that queue and inference held over 40 ms", monitor.frames_overdue)
        outcomes = {name: getattr(totals, name) for name in ("played", "concealed", "late", "lost")}
        yield _counters("playout_frames", "Frames at decoders, here and in clients", "outcome", outcomes)
        withheld = {name: getattr(totals, name) for name in ("too_fast", "slow_listener", "talker_limit")}
        yield _counters("withheld_frames", "Frames that a room did not pass on", "reason", withheld)
        carriers = Counter(record.carrier for record in monitor.calls if record.kind in (Kind.ROOM, Kind.TRUNK))
        by_carrier = {via.value: carriers[via] for via in Via}
        yield _family(
            GaugeMetricFamily, "legs", "Callers and trunks, by what carries their speech", "carrier", by_carrier
        )
        yield _counters("dropped_datagrams", "Datagrams that were dropped", "reason", monitor.datagram_drops)
        yield _counter("throttles", "Times that a socket went unread for sending too many messages", totals.throttles)
        yield _counters("dropped_log_lines", "Lines that were left out of the log", "reason", dropped_lines())
        wire, payload = {"in": totals.wire_in, "out": totals.wire_out}, {"in": totals.payload_in}
        yield _counters("wire_bytes", "IP bytes. Those of WebSockets are an estimate", "direction", wire)
        yield _counters("payload_bytes", "Frames and samples", "direction", payload | {"out": totals.payload_out})
        delays = HistogramMetricFamily("contextcodec_delay_seconds", "Delay at each stage", labels=["stage"])
        for stage, histogram in monitor.delays.items():
            buckets = [(floatToGoString(bound), count) for bound, count in histogram.buckets()]  # type: ignore[no-untyped-call]
            delays.add_metric([stage.value], buckets, histogram.sum)
        yield delays


def registry_of(monitor: Monitor, troubled: Callable[[], int]) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(monitor, troubled))
    return registry
