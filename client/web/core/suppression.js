// Silence suppression, as in streaming/suppression.py.

import { keepRecent } from "./recent.js";
import { BLOCK_FRAMES } from "./talkspurts.js";

const FLOOR_FRAMES = 125;
const MARGINS_DB = [9, 5];
const [NEVER_DBFS, ALWAYS_DBFS] = [-70, -35];
const HANGOVER_FRAMES = 8;

export function dot(left, right) {
  let sum = 0;
  for (let index = 0; index < left.length; index++) sum += left[index] * right[index];
  return sum;
}

export const levelDbfs = (samples) => 10 * Math.log10(dot(samples, samples) / samples.length + 1e-10);

/** In dBFS: the frame without its mean, and its differences from sample to sample. */
export function levels(frame) {
  const mean = frame.reduce((sum, sample) => sum + sample) / frame.length;
  const differences = frame.subarray(1).map((sample, index) => sample - frame[index]);
  return [levelDbfs(frame.map((sample) => sample - mean)), levelDbfs(differences)];
}

/** Tells speech from a steady background. */
export class Detector {
  #history = MARGINS_DB.map(() => [-100]);

  isSpeech(frameLevels) {
    const above = frameLevels.map((level, band) => {
      keepRecent(this.#history[band], level, FLOOR_FRAMES);
      const threshold = Math.min(...this.#history[band]) + MARGINS_DB[band];
      return level > Math.min(Math.max(threshold, NEVER_DBFS), ALWAYS_DBFS);
    });
    return above.includes(true);
  }
}

/** Takes every frame of a stream, and passes on talkspurts: whole blocks, with a hangover after the speech. */
export class Suppressor {
  talking = false;
  #block = [];
  #quiet = 0;

  push(number, bitrate, frame, speech) {
    const phase = number % BLOCK_FRAMES;
    if (phase === 0) this.#block = [];
    this.#quiet = speech ? 0 : this.#quiet + 1;
    if (!this.talking && !speech) {
      this.#block.push(frame);
      return [];
    }
    const lead = this.#block.splice(0);
    this.talking = this.#quiet < HANGOVER_FRAMES || phase < BLOCK_FRAMES - 1;
    const run = { first: number, bitrate, frames: [frame], lead: false, last: !this.talking };
    return lead.length ? [{ first: number - lead.length, bitrate, frames: lead, lead: true, last: false }, run] : [run];
  }
}
