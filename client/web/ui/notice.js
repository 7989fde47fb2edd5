// What went wrong, and what to do about it, in plain words.

import { $, setText } from "./dom.js";

const EXPLANATIONS = {
  insecure: [
    "This page needs HTTPS",
    "Browsers offer the microphone only to pages on HTTPS or on localhost. Ask whoever runs this server to put it " +
      "behind HTTPS, or forward its port to your own machine and open it as localhost.",
  ],
  unsupported: ["This browser cannot run the codec", "Use a current Chrome, Edge, Firefox or Safari."],
  download: ["The codec did not download", "Check your connection, then reload the page. Complete files are kept."],
  microphonePrompt: ["Waiting for the microphone", "Answer the browser’s question, which is near the address bar."],
  microphoneRefused: [
    "The microphone is blocked",
    "Allow it for this site with the icon beside the address, and for this browser in your system’s privacy " +
      "settings. Then try again.",
  ],
  microphoneMissing: ["No microphone was found", "Plug one in, then try again."],
  microphoneBusy: ["The microphone would not start", "Another program may be using it. Close that, or choose another."],
  lost: ["The connection is lost", "No one can hear you for now. The page keeps trying, and rejoins by itself."],
  unreachable: ["The server cannot be reached", "The page keeps trying, and joins as soon as it can."],
  full: ["This call is full", "Try again when someone has left."],
  busy: ["The server is full", "The page keeps trying, and joins as soon as there is a place."],
  expired: ["This link has expired", "Ask for a new one, or start a call of your own."],
  relinked: ["The host has replaced this link", "Ask the host for the new one."],
  removed: ["The host has removed you from the call", "You cannot hear the others, and they cannot hear you."],
  locked: ["The host has locked this room", "Ask the host to unlock it, and then join again."],
  unseated: ["Your seat has gone to the host", "The call was full when its host came. Join again when someone has left."],
  unordered: ["The server did not get that", "The connection is down. Try again when it is back."],
  replaced: ["You joined again elsewhere", "This connection has given way to the newer one."],
  badLink: ["This link is damaged", "It may have been cut short, or have gained a full stop. Copy it again, whole."],
  clipboard: ["The browser would not copy the link", "Copy it from here:"],
  token: [
    "This server needs its token",
    "Whoever runs it can print the token with “contextcodec token”. A guest needs only the call’s whole link.",
  ],
  wrongToken: ["That token is wrong", "Whoever runs the server can print the right one with “contextcodec token”."],
  notHost: ["That token is wrong, so you are a guest", "To be a host, leave and join again with the right one."],
  outdated: ["The server has changed", "It now runs another model or release. Reload the page to get it."],
  refused: ["The server ended the call", "Try again. If it happens again, tell whoever runs the server."],
  internal: ["Something went wrong in the page", "Reload it, and try again."],
};

/** These last as long as the connection's state of the same name. */
export const LINK_NOTICES = ["lost", "unreachable", "busy"];

/** These are about the page itself, so no other link mends them. */
const LASTING = ["insecure", "unsupported", "download", "outdated", "internal"];

let shown = null;

/** Shows a `Fault`, or any other error as the page's own. */
export function explain({ kind, message }) {
  shown = kind in EXPLANATIONS ? kind : "internal";
  const [title, advice] = EXPLANATIONS[shown];
  setText($("#notice h3"), title);
  setText($("#notice p"), advice);
  setText($("#notice small"), message ?? "");
  if ($("#notice div").hidden) {
    $("#notice div").hidden = false;
    $("#notice").scrollIntoView({ block: "nearest" });
  }
}

export function dismissPassing() {
  if (!LASTING.includes(shown)) dismiss();
}

/** Takes the explanation away: any, or only one of these kinds. */
export function dismiss(...kinds) {
  if (!kinds.length || kinds.includes(shown)) $("#notice div").hidden = true;
}
