// Who is in the call. A tile stays with its caller, so a host's button never passes to another under the finger.

import { $, fromTemplate, setText } from "./dom.js";

const tiles = new Map(); // By session.
const shown = new WeakMap();

/** The caller in whose tile this element is. */
export const personAt = (element) => shown.get(element.closest("li"));

function doing({ speaking, muted, silenced }) {
  if (silenced) return "Muted by host";
  if (muted) return "Muted";
  return speaking ? "Speaking" : "Listening";
}

function showOrder(button, label, name, connected) {
  setText(button, label);
  if (button.ariaLabel !== `${label}: ${name}`) button.ariaLabel = `${label}: ${name}`;
  button.disabled = !connected;
}

export function showPeople(self, others, connected) {
  const list = $("#people");
  const people = new Map([[null, self], ...others.map((other) => [other.session, other])]);
  list.classList.toggle("away", !connected);
  for (const [session, tile] of tiles) {
    if (people.has(session)) continue;
    tile.remove();
    tiles.delete(session);
  }
  [...people].forEach(([session, person], index) => {
    if (!tiles.has(session)) tiles.set(session, list.insertBefore(fromTemplate("#person"), list.children[index] ?? null));
    const [tile, { name, host, speaking, muted, silenced }] = [tiles.get(session), person];
    shown.set(tile, person);
    tile.classList.toggle("speaking", connected && speaking && !muted);
    setText($(".avatar", tile), [...name][0].toUpperCase());
    setText($(".name", tile), name);
    if (person === self) setText($("small", tile), `You · ${connected ? doing(person) : "Not connected"}`);
    else setText($("small", tile), connected ? doing(person) : "Out of reach");
    $(".host", tile).toggleAttribute("hidden", !host);
    $(".orders", tile).toggleAttribute("hidden", !self.host || Boolean(host));
    showOrder($(".silence", tile), silenced ? "Let unmute" : "Mute", name, connected);
    showOrder($(".remove", tile), "Remove", name, connected);
  });
}
