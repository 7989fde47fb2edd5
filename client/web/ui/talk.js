// Mute and push-to-talk. One state decides both what is sent and what the page says of it.

import { $, setPressed, setText } from "./dom.js";
import { setUpKeys } from "./keys.js";

const TAIL_MS = 150; // The last syllable is still on its way from the microphone when the key comes up.

let muted = false;
let held = false;

/**
 * `open` says whether the microphone's sound may leave this device. Holding opens a microphone that either Mute or
 * push-to-talk has shut. Both together lock it.
 */
export function talkState() {
  const pushToTalk = $("#pushToTalk").checked;
  const open = muted === pushToTalk ? !muted : held;
  return { muted: muted && !open, open };
}

function describe({ open }, pushToTalk) {
  if (open) return "Your microphone is live.";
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
    muted = !talkState().muted;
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
  studio.on("change", shut);
  setUpKeys({
    calling: () => studio.activity === "call",
    guarded: () => muted || pushToTalk.checked,
    press: () => hold(true),
    ...{ release, shut, toggleMute },
  });
  shut();
}
