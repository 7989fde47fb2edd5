// A call's two keys, M and Space, whatever has the focus. A call shows no text field, so nothing is being typed.

const TAP_MS = 400;

/** In another alphabet, it is the key in the same place. */
const isM = ({ key, code }) => key.toLowerCase() === "m" || (code === "KeyM" && /^(?![a-z])\p{L}$/iu.test(key));

/**
 * Space is also how a keyboard presses a control. So on one that was reached without a pointer, a tap presses it and
 * only a longer hold talks. `guarded()` says whether the microphone is shut by Mute or by push-to-talk.
 */
export function setUpKeys({ calling, guarded, press, release, shut, toggleMute }) {
  let pointed = false;
  let taken = false; // This press of Space is the call's, to its end.
  let tap = null; // The control that it presses if it ends soon, and the timer that says it has not.

  function forgetTap() {
    clearTimeout(tap?.timer);
    tap = null;
  }

  function spaceDown({ target }) {
    const control = pointed ? null : target.closest("button:not(#talk), input, select");
    taken = !control || guarded();
    forgetTap();
    if (!control) press();
    else if (taken) tap = { control, timer: setTimeout(() => (forgetTap(), press()), TAP_MS) };
  }

  addEventListener("keydown", (event) => {
    if (event.key === "Tab") pointed = false;
    const space = event.key === " ";
    if (space && !event.repeat) taken = false;
    if (!calling()) return;
    // macOS reports no key's release while Command is down, and no system does while a list is open.
    if (event.metaKey || (!space && !isM(event) && event.target.matches("select"))) shut();
    if (!space) forgetTap();
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (space && !event.repeat) spaceDown(event);
    if (isM(event) && !event.repeat) toggleMute();
    if (isM(event) || (space && taken)) event.preventDefault();
  });
  addEventListener("keyup", (event) => {
    if (event.key !== " " || !taken) return;
    event.preventDefault();
    const control = tap?.control;
    taken = false;
    forgetTap();
    release();
    if (control?.matches("select")) control.showPicker?.();
    else control?.click();
  });
  addEventListener("pointerdown", () => (pointed = true));
  for (const event of ["pointerdown", "blur"]) addEventListener(event, forgetTap);
}
