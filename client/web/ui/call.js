// The "call" view: from a link into a room, and out again.

import { ECHO, pageUrl, randomId, readFragment } from "../core/invite.js";
import { holdBack, showAddress, watchAddress } from "./address.js";
import { $, setText } from "./dom.js";
import { setUpDoor, showDoor } from "./door.js";
import { dismiss, dismissPassing, explain, LINK_NOTICES } from "./notice.js";
import { Place, recallPlace } from "./place.js";
import { ask, withdrawQuestion } from "./question.js";
import { clearRoom, isConnected, showRoom } from "./room.js";
import { readSettings } from "./settings.js";
import { setUpTalk, talkState } from "./talk.js";

const base = new URL(".", location.href).href;

export function callSettings() {
  const settings = readSettings();
  return { ...settings, ...talkState(), name: settings.name.trim() || "Guest" };
}

export function setUpCall(studio) {
  let invited = null; // The room in the address, and its key.
  let pin = null;
  let place = null;
  let standing = {};
  let state = null;
  let name = null; // As the others see it.
  let doubted = false; // A token was given, and the room has yet to say whether it makes a host.

  const calling = () => studio.activity === "call";
  const self = () => ({ ...standing, ...talkState(), name });
  const token = () => $("#token").value.trim() || null;

  function show() {
    const changed = calling() === $("#room").hidden;
    [$("#lobby").hidden, $("#room").hidden] = [calling(), !calling()];
    $("#join").disabled = $("#echo").disabled = !studio.ready || studio.activity !== null;
    $("#new").hidden = !invited;
    $("#as-host").hidden = !invited || !$("#token-field").hidden || token() !== null;
    setText($("#lobby-title"), invited ? "Join the call" : "Talk over the slowest network");
    setText($("#join"), invited ? "Join" : "Start a call");
    if (!calling()) {
      place?.leave();
      withdrawQuestion();
    }
    if (changed) $(calling() ? "#room-title" : "#join").focus();
  }

  /** The token leaves the address at once, or it would be shared along with the link. */
  function setInvited(value) {
    invited = value;
    showAddress(pageUrl(base, { ...invited, pin }));
    show();
  }

  function follow(fragment) {
    const link = readFragment(fragment);
    if (link.token) $("#token").value = link.token;
    pin = link.pin ?? pin;
    dismissPassing();
    if (link.damaged) explain({ kind: "badLink" });
    // The page stores no token, so a host who reloads it has to give it again.
    if (recallPlace(link.room)?.needsToken && !token()) $("#token-field").hidden = false;
    setInvited(link.room && { room: link.room, key: link.key });
  }

  /** A guest's echo test goes by the link to their room. */
  function join(room) {
    if (!studio.ready || studio.activity) return;
    const echo = room === ECHO;
    const link = { base, invited: invited !== null, invite: echo && invited?.room !== ECHO ? invited?.room : null };
    [place, standing, state] = [new Place(room, invited?.key ?? null), {}, null];
    [name, doubted] = [callSettings().name, token() !== null && !echo];
    setText($("#room-title"), echo ? "Echo test" : "Call");
    [$("#copy").hidden, $("#echo-help").hidden] = [echo, !echo];
    showDoor(place, standing, false);
    clearRoom(self());
    holdBack();
    studio.start("call", () => ({ link: { ...link, ...place.terms }, token: token(), settings: callSettings() }));
  }

  function askForToken() {
    $("#token-field").hidden = false;
    show();
    $("#token").focus();
    $("#token").select();
  }

  function order(action, session) {
    if (action === "relink") place.retireKey();
    studio.tell("order", { action, session });
  }

  studio.on("call", (report) => {
    if (!calling()) return;
    showDoor(place, standing, isConnected(report.state));
    showRoom(report, self(), studio.devices.latencyMs);
    if (report.state === state) return;
    state = report.state;
    dismiss(...LINK_NOTICES);
    if (LINK_NOTICES.includes(state)) explain({ kind: state });
  });
  studio.on("standing", (latest) => {
    if (!calling() || latest.caller !== place.caller || place.room === ECHO) return;
    [standing, name] = [latest, latest.name];
    place.takeStanding(latest, token() !== null);
    if (place.key !== invited?.key) {
      dismiss("clipboard");
      setInvited({ room: place.room, key: place.key });
    }
    dismiss("unordered");
    if (doubted && !latest.host) {
      $("#token-field").hidden = false;
      explain({ kind: "notHost" });
    }
    doubted = false;
  });
  studio.on("unordered", () => explain({ kind: "unordered" }));
  studio.on("fault", ({ kind }) => {
    if (kind === "token" || kind === "wrongToken") askForToken();
    if (kind === "removed") place.noteRemoval();
  });
  studio.on("change", show);
  for (const event of ["change", "sound"]) studio.on(event, () => ($("#resume").hidden = !studio.devices?.paused));

  $("#lobby").onsubmit = (event) => {
    event.preventDefault();
    join(invited?.room ?? randomId());
  };
  $("#new").onclick = () => {
    follow("");
    $("#join").focus();
  };
  $("#as-host").onclick = askForToken;
  $("#echo").onclick = () => join(ECHO);
  $("#leave").onclick = () => studio.stop();
  $("#resume").onclick = () => studio.devices.resume();
  setUpDoor({ order, link: () => (place.shareable ? pageUrl(base, { ...invited, pin }) : null) });
  setUpTalk(studio, () => studio.tell("adjust", callSettings()));
  watchAddress({
    calling,
    follow,
    askToLeave: (then) => ask("Leave the call?", "You will stop hearing it, and being heard.", "Leave", () => (studio.stop(), then())),
  });
}
