// What each plot shows, and where its figures come from.

const stage = (id, title, source, deadline, note, empty) => ({
  ...{ id, title, source, deadline, note, empty, least: 50 },
  lines: Object.fromEntries(["p50", "p95", "p99"].map((name, at) => [name, (point) => point.delays[id]?.[at]])),
});
const rates = (scale, names) =>
  Object.fromEntries(Object.entries(names).map(([label, name]) => [label, (point) => scale * point.rates[name]]));

const NO_ENGINE = "No live session is using the engine.";

// The server's three stages share the deadline. The others are only compared with one frame's length.
export const DELAYS = [
  stage("framing", "Framing", "estimated", "frame", "A packet’s length and the look-ahead", "No calls are open."),
  stage("network", "Network", "estimated", "frame", "Half of each measured round trip", "No round trip is known."),
  stage("jitter_buffer", "Jitter buffer", "measured", "frame", "As each client reports it", "No client is playing."),
  stage("cpu_wait", "Wait for the CPU", "estimated", "deadline", "Before a message is read, from how late a timer is"),
  stage("queue", "Queue", "measured", "deadline", "From a frame being read to its step", NO_ENGINE),
  stage("inference", "Inference", "measured", "deadline", "The engine’s step that held the frame", NO_ENGINE),
];

export const TRAFFIC = [
  {
    ...{ id: "sessions", title: "Sessions against capacity", source: "estimated", least: 4 },
    note: "Callers in rooms do not use the engine",
    lines: { sessions: (point) => point.sessions, callers: (point) => point.callers, capacity: (point) => point.limit },
  },
  {
    ...{ id: "rates", title: "Payload and wire rate", source: "estimated", least: 10 },
    note: "In kbit/s. Headers are calculated, without TLS",
    lines: rates(0.008, {
      "payload in": "payload_in",
      "payload out": "payload_out",
      "wire in": "wire_in",
      "wire out": "wire_out",
    }),
  },
  {
    ...{ id: "frames", title: "Lost, late and concealed", source: "measured", least: 2 },
    note: "Frames a second, here and in clients",
    lines: rates(1, { lost: "lost", late: "late", concealed: "concealed", withheld: "slow_listener" }),
  },
];
