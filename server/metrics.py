"""The Prometheus metrics. Labels come from fixed sets, and every series starts at zero."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from contextcodec import __version__
from contextcodec.streaming.protocol import Close, Mode

_PREFIX = "contextcodec"
# The default buckets jump from 25 to 50 ms, and could not show the 40 ms deadline.
_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.04, 0.06, 0.1, 0.25, 1)
_STREAMS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    def __init__(self, model_id: str, max_sessions: int) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, _PREFIX, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(name, text, namespace=_PREFIX, registry=registry, buckets=buckets)

        build = Info("build", "The release and the model", namespace=_PREFIX, registry=registry)
        build.info({"version": __version__, "model": model_id})
        Gauge("session_limit", "Sessions allowed at once", namespace=_PREFIX, registry=registry).set(max_sessions)
        sessions = Gauge("sessions", "Open sessions", ["mode"], _PREFIX, registry=registry)
        self.sessions = {mode: sessions.labels(mode.value) for mode in Mode}
        closes = counter("closes", "Connections that ended", "reason")
        self.closes = {reason: closes.labels(reason.name.lower()) for reason in Close}
        frames = counter("frames", "Frames through the model", "step")
        self.encoded, self.decoded = frames.labels("encode"), frames.labels("decode")
        self.concealed = counter("concealed_frames", "Lost frames that were concealed")
        self.late = counter("late_frames", "Frames dropped because they came late or twice")
        self.rooms = Gauge("rooms", "Rooms with someone in them", namespace=_PREFIX, registry=registry)
        self.callers = Gauge("callers", "Callers in all rooms", namespace=_PREFIX, registry=registry)
        withheld = counter("withheld_frames", "Frames that a room did not pass on", "reason")
        self.too_fast, self.slow_listener, self.talker_limit = map(
            withheld.labels, ("too_fast", "slow_listener", "talker_limit")
        )
        wire = counter(
            "wire_bytes", "Bytes of messages, with an estimate of WebSocket, TCP and IP headers", "direction"
        )
        self.received, self.sent = wire.labels("in"), wire.labels("out")
        self.throttled = counter("throttles", "Times that a socket went unread because it sent too many messages")
        self.step_seconds = histogram("step_seconds", "Time of one step of the engine", _SECONDS)
        self.wait_seconds = histogram("wait_seconds", "Longest wait for each step among its live frames", _SECONDS)
        self.step_streams = histogram("step_streams", "Streams in one step", _STREAMS)
