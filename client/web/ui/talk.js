// Mute and push-to-talk. One state decides both what is sent and what the page says of it.

import { $, setPressed, setText } from "./dom.js";
import { setUpKeys } from "./keys.js";

const TAIL_MS = 150; // The last syllable is still on its way from the microphone when the key comes up.

let muted = false;
let held = false;
let silenced = false; // By a host.
let pardoned = false; // A host has lifted that, and the caller has yet to unmute.

/**
 * `open` says whether the microphone's sound may leave this device. Holding opens a microphone that either Mute or
 * push-to-talk has shut. Both together lock it, and so does a host.
 */
export function talkState() {
  const pushToTalk = $("#pushToTalk").checked;
  const open = !silenced && (muted === pushToTalk ? !muted : held);
  return { muted: muted && !open, open };
}

function describe({ open }, pushToTalk) {
  if (open) return "Your microphone is live.";
  if (silenced) return "The host has muted you.";
  if (pardoned) return "You are muted. The host lets you unmute.";
  if (!muted) return "Silent until you hold to talk.";
  return pushToTalk ? "You are muted. Unmute to talk." : "You are muted.";
}

export function setUpTalk(studio, onChange) {
  const [mute, talk, pushToTalk] = [$("#mute"), $("#talk"), $("#pushToTalk")];
  let tail = null;

  function hold(pressed) {
    clearTimeout(tail);
    held = pressed;
    const state = talkState();
    [talk.hidden, talk.disabled] = [!pushToTalk.checked, muted];
    setPressed(talk, held && state.open);
    setPressed(mute, state.muted);
    mute.disabled = silenced;
    setText($("#on-air"), describe(state, pushToTalk.checked));
    $("#on-air").classList.toggle("live", state.open);
    onChange();
  }

  const shut = () => hold(false);

  function release() {
    clearTimeout(tail);
    if (held) tail = setTimeout(shut, TAIL_MS);
  }

  function toggleMute() {
    if (silenced) return;
    [muted, pardoned] = [!talkState().muted, false];
    shut();
  }

  mute.onclick = toggleMute;
  talk.onpointerdown = (event) => {
    if (talk.disabled || event.button) return;
    talk.setPointerCapture(event.pointerId);
    hold(true);
  };
  talk.onlostpointercapture = release;
  talk.oncontextmenu = (event) => {
    event.preventDefault(); // A long press on a phone.
    event.stopPropagation();
  };
  // A key that comes up in another window or in a menu is never seen here, and would leave the microphone open.
  for (const event of ["blur", "contextmenu", "visibilitychange"]) addEventListener(event, shut);
  addEventListener("pointerdown", ({ target }) => target.closest("select") && shut());
  pushToTalk.addEventListener("change", shut);
  studio.on("change", () => {
    silenced = pardoned = false;
    shut();
  });
  studio.on("standing", (standing) => {
    if (studio.activity !== "call" || standing.silenced === silenced) return;
    [muted, silenced, pardoned] = [true, standing.silenced, !standing.silenced]; // Only its owner opens a microphone again.
    shut();
  });
  setUpKeys({
    calling: () => studio.activity === "call",
    guarded: () => muted || pushToTalk.checked,
    press: () => hold(true),
    ...{ release, shut, toggleMute },
  });
  shut();
}
