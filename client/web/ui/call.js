// The "call" view: from a link into a room, and out again.

import { ECHO, pageUrl, randomId, readFragment } from "../core/invite.js";
import { $, setText } from "./dom.js";
import { dismiss, explain, LINK_NOTICES } from "./notice.js";
import { clearRoom, showRoom } from "./room.js";
import { readSettings } from "./settings.js";
import { setUpTalk, talkState } from "./talk.js";

const COPIED_MS = 2000;
const base = new URL(".", location.href).href;

export function callSettings() {
  const settings = readSettings();
  return { ...settings, ...talkState(), name: settings.name.trim() || "Guest" };
}

export function setUpCall(studio) {
  let invited = null; // The room in the address, and its key.
  let link = null; // Those of the call.
  let state = null;
  let self = null;

  function show() {
    const calling = studio.activity === "call";
    const changed = calling === $("#room").hidden;
    [$("#lobby").hidden, $("#room").hidden] = [calling, !calling];
    $("#join").disabled = $("#echo").disabled = !studio.ready || studio.activity !== null;
    $("#new").hidden = !invited;
    setText($("#lobby-title"), invited ? "Join the call" : "Talk over the thinnest link");
    setText($("#join"), invited ? "Join" : "Start a call");
    if (changed) $(calling ? "#room-title" : "#join").focus();
  }

  /** The token leaves the address at once, or it would be shared along with the link. */
  function setInvited(value) {
    invited = value;
    history.replaceState(null, "", pageUrl(base, invited ?? {}));
    show();
  }

  function readAddress() {
    const { room, key, token, damaged } = readFragment(location.hash);
    if (token) $("#token").value = token;
    if (room !== link?.room && studio.activity === "call") studio.stop();
    if (damaged) explain({ kind: "badLink" });
    else dismiss("badLink");
    setInvited(room && { room, key });
  }

  function join(chosen) {
    if (!studio.ready || studio.activity) return;
    [link, state] = [chosen ?? { room: randomId() }, null];
    self = { name: callSettings().name };
    setText($("#room-title"), link.room === ECHO ? "Echo test" : "Call");
    $("#copy").hidden = link.room === ECHO;
    $("#copy").disabled = !link.key;
    clearRoom({ ...self, ...talkState() });
    const token = $("#token").value.trim() || null;
    studio.start("call", () => ({ link: { base, ...link }, token, settings: callSettings() }));
  }

  function askForToken() {
    $("#token-field").hidden = false;
    $("#token").focus();
  }

  studio.on("call", (report) => {
    if (studio.activity !== "call") return;
    showRoom(report, { ...self, ...talkState() }, studio.devices.latencyMs);
    if (report.state === state) return;
    state = report.state;
    dismiss(...LINK_NOTICES);
    if (LINK_NOTICES.includes(state)) explain({ kind: state });
  });
  studio.on("key", ({ key }) => {
    if (studio.activity !== "call" || link.room === ECHO) return;
    setInvited((link = { ...link, key }));
    $("#copy").disabled = false;
  });
  studio.on("fault", ({ kind }) => kind === "token" && askForToken());
  studio.on("change", show);
  for (const event of ["change", "sound"]) studio.on(event, () => ($("#resume").hidden = !studio.devices?.paused));

  $("#lobby").onsubmit = (event) => {
    event.preventDefault();
    join(invited);
  };
  $("#new").onclick = () => {
    setInvited(null);
    $("#join").focus();
  };
  $("#echo").onclick = () => join({ room: ECHO });
  $("#leave").onclick = () => studio.stop();
  $("#resume").onclick = () => studio.devices.resume();
  $("#copy").onclick = async () => {
    try {
      await navigator.clipboard.writeText(pageUrl(base, link));
      setText($("#copy span"), "Copied");
      setTimeout(() => setText($("#copy span"), "Copy link"), COPIED_MS);
    } catch {
      explain({ kind: "clipboard", message: pageUrl(base, link) });
    }
  };
  setUpTalk(studio, () => studio.tell("adjust", callSettings()));
  addEventListener("hashchange", readAddress);
  readAddress();
}
