// Who is in the call, and how the link is doing.

import { $, formatBytes, fromTemplate, setText } from "./dom.js";

const STATES = { joining: "Joining…", testing: "Checking for echo…", busy: "Waiting for a place" };
const CARRIERS = { websocket: "the WebSocket", webtransport: "WebTransport datagrams" };
const FIGURES_MS = 1000;

let figuresAt = 0;

function showPeople(people) {
  const list = $("#people");
  while (list.children.length > people.length) list.lastElementChild.remove();
  people.forEach(({ name, speaking, muted, self }, index) => {
    const tile = list.children[index] ?? list.appendChild(fromTemplate("#person"));
    const doing = speaking ? "Speaking" : "Listening";
    tile.classList.toggle("speaking", speaking && !muted);
    if (tile.title !== name) tile.title = name;
    setText($(".avatar", tile), [...name][0].toUpperCase());
    setText($(".name", tile), name);
    setText($("small", tile), `${self ? "You · " : ""}${muted ? "Muted" : doing}`);
  });
}

function showFigure(id, value, note) {
  setText($(`${id} b`), value);
  setText($(`${id} small`), note);
}

const percent = (share) => `${(100 * share).toFixed(1)} %`;

function showFigures({ sent, received, loss, linkLoss, counts, delayMs, roundTripMs }, deviceMs) {
  for (const [id, { bitsPerSecond, bytes }] of [["#sending", sent], ["#receiving", received]]) {
    showFigure(id, `${(bitsPerSecond / 1000).toFixed(1)} kbit/s`, `${formatBytes(bytes)} as billed`);
  }
  if (linkLoss) showFigure("#link-loss", `${percent(linkLoss.received)} in`, `${percent(linkLoss.sent)} out`);
  else showFigure("#link-loss", "–", "hidden by TCP");
  showFigure("#loss", percent(loss), `${counts.concealed + counts.shed} unheard, ${counts.unsent}\u00a0unsent`);
  if (delayMs === null) return showFigure("#delay", "–", "");
  showFigure("#delay", `${10 * Math.round((delayMs + deviceMs) / 10)} ms`, `round trip ${Math.round(roundTripMs)} ms`);
}

export function clearRoom(self) {
  const idle = { bytes: 0, bitsPerSecond: 0 };
  const counts = { concealed: 0, shed: 0, unsent: 0 };
  figuresAt = 0;
  showRoom({ state: "joining", people: [], sent: idle, received: idle, loss: 0, counts, delayMs: null }, self, 0);
}

/** `report` is the worker's, and `self` has the caller's own name and mute. */
export function showRoom(report, self, deviceMs) {
  const { state, callId, people, profile, bitrate, carrier, speaking = false } = report;
  const joined = state === "joined";
  setText($("#link-state"), joined ? `Connected, ${profile} profile` : (STATES[state] ?? "Reconnecting…"));
  setText($("#carrier"), joined ? `Speech goes over ${CARRIERS[carrier]}, at ${bitrate} bit/s.` : "");
  setText($("#call-id"), callId ? `Call ${callId}` : "");
  $("#link-state").classList.toggle("up", joined);
  $("#alone").toggleAttribute("hidden", !joined || people.length > 0);
  showPeople([{ ...self, speaking: speaking && joined, self: true }, ...people]);
  if (performance.now() < figuresAt) return;
  figuresAt = performance.now() + FIGURES_MS;
  showFigures(report, deviceMs);
}
