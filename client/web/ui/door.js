// Who may come in and who may speak: the link to share, and a host's orders.

import { $, setText } from "./dom.js";
import { dismiss, explain } from "./notice.js";
import { personAt } from "./people.js";
import { ask } from "./question.js";

const COPIED_MS = 2000;

let locked = false;

function describe(place, { host, ticket }) {
  if (locked) return "The room is locked, so no new guest can join.";
  if (!ticket) return "";
  if (place.replaced) return "The host has replaced the link. Yours no longer admits anyone.";
  if (!place.shareable) return host ? "Waiting for a new link…" : "Your link has expired. Ask the host for one to share.";
  return place.relinked ? "The old link has stopped working. Copy the new one." : "";
}

/** `standing` is empty until the room has sent one, and in an echo test. */
export function showDoor(place, standing, connected) {
  locked = Boolean(standing.locked);
  $("#hosting").toggleAttribute("hidden", !standing.host);
  $("#lock").disabled = $("#relink").disabled = !connected;
  $("#copy").disabled = !standing.ticket || !place.shareable;
  if (!place.shareable) dismiss("clipboard");
  setText($("#lock"), locked ? "Unlock room" : "Lock room");
  setText($("#door"), describe(place, standing));
}

/** `link()` is the invite, or null if it no longer admits anyone. */
export function setUpDoor({ order, link }) {
  $("#lock").onclick = () => order(locked ? "unlock" : "lock");
  $("#relink").onclick = () => {
    const text = "The link that you have sent stops working. Those who are here now can stay.";
    ask("Replace the link?", text, "Replace link", () => order("relink"));
  };
  $("#people").onclick = ({ target }) => {
    if (!target.matches("button")) return;
    const { name, session, silenced } = personAt(target);
    if (target.matches(".silence")) return order(silenced ? "unmute" : "mute", session);
    const text = locked
      ? "They cannot come back while the room is locked."
      : "They still have the link. To keep them out, also lock the room or replace the link.";
    ask(`Remove \u2068${name}\u2069?`, text, "Remove", () => order("remove", session));
  };
  $("#copy").onclick = async () => {
    const url = link();
    if (!url) return;
    try {
      await navigator.clipboard.writeText(url);
      setText($("#copy span"), "Copied");
      setTimeout(() => setText($("#copy span"), "Copy link"), COPIED_MS);
    } catch {
      explain({ kind: "clipboard", message: url });
    }
  };
}
