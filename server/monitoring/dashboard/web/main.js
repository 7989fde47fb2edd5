// Asks the server for its status each second, with the token where one is needed.

import { $ } from "./dom.js";
import { DELAYS, TRAFFIC } from "./panels.js";
import { Plot } from "./plot.js";
import { showSummary, showVerdict } from "./summary.js";

const [POLL_MS, PATIENCE_MS, KEPT_S] = [1000, 5000, 300];
const TOKEN = "contextcodec token";

const plots = [
  ...DELAYS.map((spec) => new Plot($("#delays"), spec)),
  ...TRAFFIC.map((spec) => new Plot($("#traffic"), spec)),
];
let [points, instance] = [[], null];

function showState(text, tone) {
  Object.assign($("#state"), { textContent: text, className: `pill ${tone}` });
  [$("#login").hidden, $("main").hidden] = [text !== "locked", text === "locked"];
  $("main").classList.toggle("stale", text === "no answer");
}

function ask(after) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = token ? { Authorization: `Bearer ${encodeURIComponent(token)}` } : {};
  return fetch(`dashboard/data?after=${after}`, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
}

async function poll() {
  const answer = await ask(points.at(-1)?.time ?? 0).catch(() => null);
  if (answer?.status === 401) {
    showState("locked", "");
    $("#refused").hidden = !sessionStorage.getItem(TOKEN);
    sessionStorage.removeItem(TOKEN);
    return $("#token").focus();
  }
  setTimeout(poll, POLL_MS);
  const status = answer?.ok && (await answer.json().catch(() => null));
  if (!status) {
    showState("no answer", "bad");
    return showVerdict("bad", "The server does not answer", "The figures below are the last that it gave.");
  }
  // Another process has another clock, and the next poll brings all of its points.
  const same = status.instance === (instance ?? status.instance);
  points = same ? [...points, ...status.points].filter((point) => status.uptime_s - point.time <= KEPT_S) : [];
  instance = status.instance;
  showState(status.state, status.state === "ready" ? "good" : "warning");
  showSummary(status, points.at(-1));
  for (const plot of plots) plot.show(points, status.deadline_ms);
}

$("#login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN, $("#token").value.trim());
  event.target.reset();
  poll();
};

// A token in the link leaves the address at once, so that it is not bookmarked or shared.
const linked = new URLSearchParams(location.hash.slice(1)).get("token");
if (linked) {
  sessionStorage.setItem(TOKEN, linked);
  history.replaceState(null, "", location.pathname);
}
poll();
