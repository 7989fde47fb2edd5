// Playing speech faster at the same pitch. streaming/call/accelerate.py is the reference, and gives the reasons.

import { dot } from "./dtx.js";

const MAX_CARRY = 240;
const [MIN_CUT, OVERLAP, STEP] = [32, 160, 80];
const GOOD_MATCH = 0.9;

/** The same sound in `length` samples, or up to `MAX_CARRY` more. It starts and ends as `audio` does. */
export function accelerate(audio, length) {
  const surplus = audio.length - length;
  const sums = new Float64Array(audio.length + 1);
  audio.forEach((sample, index) => (sums[index + 1] = sums[index] + sample ** 2));
  const energy = (at) => sums[at + OVERLAP] - sums[at];
  let [best, start, cut] = [-Infinity, 0, 0];
  for (let at = 0; at <= length - OVERLAP; at += STEP) {
    const piece = audio.subarray(at, at + OVERLAP);
    for (let lag = Math.max(MIN_CUT, surplus - MAX_CARRY); lag <= surplus; lag++) {
      const match = (2 * dot(piece, audio.subarray(at + lag))) / (energy(at) + energy(at + lag) + 1e-9);
      if (match > best) [best, start, cut] = [match, at, lag];
    }
  }
  if (surplus <= MAX_CARRY && (best < GOOD_MATCH || cut === surplus)) return audio;
  return audio.subarray(cut).map((later, index) => {
    if (index >= start + OVERLAP) return later;
    const share = Math.max(0, (index - start + 0.5) / OVERLAP);
    return (1 - share) * audio[index] + share * later;
  });
}
