// Mute and push-to-talk, by pointer and by key.

import { $, isPressed, setPressed } from "./dom.js";

const TAIL_MS = 150; // The last syllable is still on its way from the microphone when the key comes up.
const TAKES_KEYS = "input:not([type=checkbox]), select";
const TAKES_SPACE = "button:not(#talk), input, select";

let held = false;

/** `open` says whether the microphone's sound may leave this device. */
export function talkState() {
  const muted = isPressed($("#mute"));
  return { muted, open: !muted && (held || !$("#pushToTalk").checked) };
}

export function setUpTalk(studio, onChange) {
  const [mute, talk] = [$("#mute"), $("#talk")];
  let tail = null;

  function hold(pressed) {
    if (pressed === isPressed(talk)) return;
    setPressed(talk, pressed);
    clearTimeout(tail);
    const apply = () => {
      held = pressed;
      onChange();
    };
    if (pressed) apply();
    else tail = setTimeout(apply, TAIL_MS);
  }

  function layOut() {
    talk.hidden = !$("#pushToTalk").checked;
    talk.disabled = isPressed(mute);
    if (talk.hidden || talk.disabled || !studio.activity) hold(false);
  }

  mute.onclick = () => {
    setPressed(mute, !isPressed(mute));
    layOut();
    onChange();
  };
  talk.onpointerdown = (event) => {
    if (talk.disabled || event.button) return;
    talk.setPointerCapture(event.pointerId);
    hold(true);
  };
  talk.onlostpointercapture = () => hold(false);
  talk.oncontextmenu = (event) => event.preventDefault(); // A long press on a phone.

  addEventListener("keydown", (event) => {
    if (studio.activity !== "call" || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key.toLowerCase() === "m" && !event.repeat && !event.target.matches(TAKES_KEYS)) mute.click();
    if (event.key === " " && !talk.hidden && !event.target.matches(TAKES_SPACE)) {
      event.preventDefault();
      hold(!talk.disabled);
    }
  });
  addEventListener("keyup", ({ key }) => key === " " && hold(false));
  // A key that comes up in another window is never seen here, and would leave the microphone open.
  addEventListener("blur", () => hold(false));
  document.addEventListener("visibilitychange", () => hold(false));

  // A click leaves the focus on its control, which the space bar would then press again.
  const focusTalk = ({ pointerType }) => pointerType && talk.focus({ preventScroll: true });
  for (const event of ["click", "change"]) $("#pushToTalk").addEventListener(event, layOut);
  for (const control of [$("#pushToTalk"), mute, $("#copy")]) control.addEventListener("click", focusTalk);
  studio.on("change", layOut);
  layOut();
}
