// Everything but the plots: the verdict, the headline figures and the tables.

import { $, duration, element, number } from "./dom.js";

const FAULTS = {
  stalled: ["Stalled", "has stopped reading, or its link has"],
  queueing: ["Link queueing", "has a round trip far above its own best"],
  too_fast: ["Sending too fast", "is sending faster than real time"],
  not_playing: ["Playing nothing", "is being sent speech, and plays none of it"],
  choppy: ["Choppy", "is concealing frames that did not come in time"],
};

const CARRIERS = { websocket: "WebSocket", srtp: "UDP", webtransport: "WebTransport" };

export function showVerdict(tone, title, text) {
  $("#verdict").className = tone;
  if ($("#verdict h2").textContent !== title) $("#verdict h2").textContent = title; // Else it is announced again.
  $("#verdict p").textContent = text;
}

function verdict({ cause, worst, deadline_ms: deadline }) {
  const here = `This server adds about ${number(cause.server_ms, " ms")} at p99, of the ${deadline} ms allowed.`;
  const fault = FAULTS[worst.find((call) => call.id === cause.call)?.fault]?.[1] ?? "has a fault";
  return {
    cpu: ["bad", "The CPU is too slow", `${here} Look for another busy process or a CPU limit, or add a replica.`],
    network: ["bad", "Look at the network", `${cause.count} calls have trouble of their own. ${here}`],
    client: ["warning", `Look at one client: call ${cause.call}`, `It ${fault}. ${here}`],
    none: worst.length ? ["good", "Calls are healthy", here] : ["", "No calls are open", here],
  }[cause.kind];
}

function tiles(point) {
  const tile = (name, value, detail, bad = false) =>
    element("div", bad ? "card over" : "card", element("dt", "", name), element("dd", "", element("b", "", value), detail));
  return [
    tile("Load", number(100 * point.load, " %"), "of capacity", point.load >= 1),
    tile("Sessions", number(point.sessions), `of ${number(point.limit)}`),
    tile("Callers", number(point.callers), `in ${number(point.rooms)} ${point.rooms === 1 ? "room" : "rooms"}`),
    tile("Calls in trouble", number(point.troubled), "now", point.troubled > 0),
    tile("Past the deadline", number(100 * point.overdue, " %"), "of frames", point.overdue > 0.01),
    tile("Lost or concealed", number(100 * point.damaged, " %"), "of frames", point.damaged > 0.03),
  ];
}

const callCells = (call) => [
  element("code", "", call.id),
  element("span", call.fault ? "pill bad" : "pill good", FAULTS[call.fault]?.[0] ?? "Healthy"),
  `${call.kind} ${call.room}`,
  duration(call.seconds),
  call.kind === "phone" ? "RTP" : CARRIERS[call.carrier],
  number(call.network_ms, " ms"),
  number(call.buffer_ms, " ms"),
  number(call.link_loss === null ? null : 100 * call.link_loss, " %"),
  number(100 * call.damaged, " %"),
  number(call.withheld),
  number(call.wire_bits / 1000, " kbit/s"),
];

function fill(table, rows) {
  if (table.contains(getSelection().anchorNode) && !getSelection().isCollapsed) return; // An id is being copied.
  const row = (cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  table.tBodies[0].replaceChildren(...rows.map(row));
  $(".empty", table.closest("section")).hidden = rows.length > 0;
}

export function showSummary(status, point) {
  $("#build").textContent = `${status.version} · model ${status.model} · up ${duration(status.uptime_s)}`;
  showVerdict(...verdict(status));
  if (point) $("#tiles").replaceChildren(...tiles(point));
  fill($("#worst"), status.worst.map(callCells));
  const closes = Object.entries(status.closes).sort(([, a], [, b]) => b[0] - a[0] || b[1] - a[1]);
  fill($("#closes"), closes.map(([reason, counts]) => [element("code", "", reason), ...counts.map((n) => number(n))]));
}
