// How the call and the network are doing.

import { $, formatBytes, setText } from "./dom.js";
import { showPeople } from "./people.js";

const STATES = {
  joining: "Joining…",
  testing: "Checking for echo…",
  busy: "Waiting for a place",
  stalled: "Waiting for the network…",
};
const CARRIERS = { websocket: "the WebSocket", webtransport: "WebTransport datagrams" };
const FIGURES_MS = 1000;

let figuresAt = 0;
let wasConnected = false;

export const isConnected = (state) => state === "joined" || state === "testing";

function showFigure(id, value, note) {
  setText($(`${id} b`), value);
  setText($(`${id} small`), note);
}

const percent = (share) => `${(100 * share).toFixed(1)} %`;

function showFigures({ state, sent, received, loss, linkLoss, counts, delayMs, roundTripMs }, deviceMs) {
  for (const [id, { bitsPerSecond, bytes }] of [["#sending", sent], ["#receiving", received]]) {
    showFigure(id, `${(bitsPerSecond / 1000).toFixed(1)} kbit/s`, `${formatBytes(bytes)} as billed`);
  }
  if (!isConnected(state)) return ["#link-loss", "#loss", "#delay"].forEach((id) => showFigure(id, "–", ""));
  if (linkLoss) showFigure("#link-loss", `${percent(linkLoss.received)} in`, `${percent(linkLoss.sent)} out`);
  else showFigure("#link-loss", "–", "hidden by TCP");
  showFigure("#loss", percent(loss), `${counts.concealed + counts.shed} unheard, ${counts.unsent}\u00a0unsent`);
  if (delayMs === null) return showFigure("#delay", "–", "");
  showFigure("#delay", `${10 * Math.round((delayMs + deviceMs) / 10)} ms`, `round trip ${Math.round(roundTripMs)} ms`);
}

export function clearRoom(self) {
  const idle = { bytes: 0, bitsPerSecond: 0 };
  figuresAt = 0;
  showRoom({ state: "joining", people: [], sent: idle, received: idle }, self, 0);
}

/** `report` is the worker's, and `self` has the caller's own name, mute and standing. */
export function showRoom(report, self, deviceMs) {
  const { state, callId, people, profile, bitrate, carrier, speaking = false } = report;
  const [joined, connected] = [state === "joined", isConnected(state)];
  setText($("#link-state"), joined ? `Connected, ${profile} profile` : (STATES[state] ?? "Reconnecting…"));
  setText($("#carrier"), joined ? `Speech goes over ${CARRIERS[carrier]}, at ${bitrate} bit/s.` : "");
  setText($("#call-id"), callId ? `Call ${callId}` : "");
  $("#link-state").classList.toggle("up", joined);
  $("#alone").toggleAttribute("hidden", !joined || people.length > 0 || $("#copy").disabled || Boolean(self.locked));
  showPeople({ ...self, speaking: speaking && joined }, people, connected);
  if (performance.now() < figuresAt && connected === wasConnected) return;
  [figuresAt, wasConnected] = [performance.now() + FIGURES_MS, connected];
  showFigures(report, deviceMs);
}
