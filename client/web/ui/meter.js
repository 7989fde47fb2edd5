// The microphone's level, and a word when it clips or stays dead.

import { $, setText } from "./dom.js";

const [FLOOR_DB, STEP_DB] = [-60, 3];
const CLIPPING = 0.99;
const [CLIP_HOLD_MS, DEAD_MS] = [2000, 4000];

let clippedAt = -Infinity;
let aliveAt = null;

/** `peak` is against a full scale of 1. Null says that the microphone is off. */
export function showLevel(peak) {
  const now = performance.now();
  if (peak === null) [clippedAt, aliveAt] = [-Infinity, null];
  else if (peak > 0 || aliveAt === null) aliveAt = now;
  if (peak >= CLIPPING) clippedAt = now;
  const clipping = now - clippedAt < CLIP_HOLD_MS;
  const level = Math.min(0, Math.max(FLOOR_DB, STEP_DB * Math.round((20 * Math.log10(peak)) / STEP_DB)));
  const meter = $("#level");
  if (Number(meter.getAttribute("aria-valuenow")) !== level) {
    meter.setAttribute("aria-valuenow", level);
    meter.firstElementChild.style.transform = `scaleX(${1 - level / FLOOR_DB})`;
  }
  meter.classList.toggle("clipping", clipping);

  let note = "The microphone is on.";
  if (peak === null) note = "The microphone is off.";
  else if (clipping) note = "Clipping: lower the microphone’s level.";
  else if (now - aliveAt > DEAD_MS) note = "The microphone gives only silence.";
  setText($("#level-note"), note);
}
