import { SAMPLE_RATE, TICK_SAMPLES } from "./clock.js";
import { keepRecent } from "./recent.js";

const TICK_MS = (1000 * TICK_SAMPLES) / SAMPLE_RATE;
const REMEMBERED_TICKS = 100;
const SPREAD_MS = 50;

/**
 * An even beat at the sound device's own rate. Its ticks come in bursts, a device's block at a time. To answer each at
 * once would leave sound waiting for a whole block, and the jitter buffer would take the bursts for the link's.
 * The wait itself delays no sound: it only sets which tick a piece of playback answers.
 */
export class Pace {
  #ticks = 0;
  #starts = [];

  /** How long to wait before answering the tick that has come at `nowMs`. */
  waitMs(nowMs) {
    const start = nowMs - TICK_MS * this.#ticks++;
    keepRecent(this.#starts, start, REMEMBERED_TICKS);
    return Math.max(0, Math.min(...this.#starts) + SPREAD_MS - start);
  }
}
