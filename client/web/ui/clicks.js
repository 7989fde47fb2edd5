// A click that starts or ends something changes what is under the pointer. The second of a double click would hit that.

const [DOUBLE_MS, NEAR_PX] = [500, 24];

export function ignoreDoubleClicks(studio) {
  let [last, changed] = [null, false];

  function onClick(event) {
    if (!event.detail) return; // It came from the keyboard.
    // Not every phone counts taps in `detail`.
    const soon = last && (event.detail > 1 || event.timeStamp - last.timeStamp < DOUBLE_MS);
    if (changed && soon && Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) < NEAR_PX) {
      event.preventDefault();
      event.stopPropagation();
    } else {
      [last, changed] = [event, Boolean(event.target.closest("#lock, .orders, dialog"))];
    }
  }

  addEventListener("click", onClick, { capture: true });
  studio.on("change", () => (changed = true));
}
