// The "call" view: from a link into a room, and out again.

import { ECHO, pageUrl, randomId, readFragment } from "../core/links.js";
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
  let invited = null; // The room in the address.
  let room = null;
  let host = false; // This page made the room up, and has yet to open it.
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
    history.replaceState(null, "", pageUrl(base, invited));
    show();
  }

  function readAddress() {
    const { room: named, token, damaged } = readFragment(location.hash);
    if (token) $("#token").value = token;
    if (named !== room && studio.activity === "call") studio.stop();
    if (damaged) explain({ kind: "badLink" });
    else dismiss("badLink");
    setInvited(named);
  }

  function join(chosen) {
    if (!studio.ready || studio.activity) return;
    [room, host, state] = [chosen ?? randomId(), !chosen, null];
    self = { name: callSettings().name };
    setText($("#room-title"), room === ECHO ? "Echo test" : "Call");
    $("#copy").hidden = room === ECHO;
    clearRoom({ ...self, ...talkState() });
    const token = $("#token").value.trim() || null;
    studio.start("call", () => ({ base, room, token, settings: callSettings() }));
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
    if (state === "joined" && host) {
      host = false;
      setInvited(room);
    } else if (state === "closed" && host) {
      studio.stop();
      explain({ kind: "token" });
      askForToken();
    } else if (LINK_NOTICES.includes(state)) {
      explain({ kind: state });
      // A host who has reloaded the page looks like any other guest.
      if (state === "closed") $("#token-field").hidden = false;
    }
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
  $("#echo").onclick = () => join(ECHO);
  $("#leave").onclick = () => studio.stop();
  $("#resume").onclick = () => studio.devices.resume();
  $("#copy").onclick = async () => {
    try {
      await navigator.clipboard.writeText(pageUrl(base, room));
      setText($("#copy span"), "Copied");
      setTimeout(() => setText($("#copy span"), "Copy link"), COPIED_MS);
    } catch {
      explain({ kind: "clipboard", message: pageUrl(base, room) });
    }
  };
  setUpTalk(studio, () => studio.tell("adjust", callSettings()));
  addEventListener("hashchange", readAddress);
  readAddress();
}
