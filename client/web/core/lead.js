import { SAMPLE_RATE, TICK_SAMPLES } from "./clock.js";

const samplesIn = (ms) => (ms * SAMPLE_RATE) / 1000;

const [FIRST, LEAST, MOST] = [30, 15, 250].map(samplesIn);
const [RISE, MARGIN] = [5, 3].map(samplesIn);
const WINDOW_TICKS = samplesIn(2000) / TICK_SAMPLES;

/**
 * How far the worker writes ahead of the speaker. It must cover the device's block, which is 3 ms on one machine and
 * 100 on another, and the time to decode. So it rises when playback runs dry, and gives back what goes unused.
 */
export class Lead {
  samples = FIRST;
  #written = 0;
  #starved = 0;
  #slack = Infinity;
  #ticks = 0;

  /** How many samples to write in answer to a tick of the audio thread. */
  due({ played, slack, starved }) {
    this.#slack = Math.min(this.#slack, slack);
    if (starved > this.#starved) {
      this.samples = Math.min(MOST, this.samples + RISE);
      [this.#starved, this.#slack, this.#ticks] = [starved, Infinity, 0];
    } else if (++this.#ticks === WINDOW_TICKS) {
      this.samples = Math.max(LEAST, this.samples - Math.max(0, Math.floor((this.#slack - MARGIN) / 2)));
      [this.#slack, this.#ticks] = [Infinity, 0];
    }
    const count = Math.max(0, played + this.samples - this.#written);
    this.#written += count;
    return count;
  }
}
