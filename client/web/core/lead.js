import { SAMPLE_RATE, TICK_SAMPLES } from "./clock.js";
import { keepRecent } from "./recent.js";

const [FIRST, MARGIN, TOLERANCE] = [20, 5, 2].map((ms) => (ms * SAMPLE_RATE) / 1000);
const SECOND_TICKS = SAMPLE_RATE / TICK_SAMPLES;
const REMEMBERED_SECONDS = 10;
const SETTLING_TICKS = 15; // Ticks that were on their way when the lead was raised know nothing of it.

/**
 * How far the worker writes ahead of the speaker. That must cover the device's block, which is 3 ms on one machine
 * and 100 on another, and the time to decode. This keeps a margin over all but the worst of the last seconds.
 */
export class Lead {
  #slacks = [];
  #slack = Infinity;
  #slipped = 0;
  #settledAt = SETTLING_TICKS;
  #ticks = 0;
  #excess = -FIRST;

  /** Takes a tick of the audio thread. */
  observe({ slack, slipped }) {
    if (slipped > this.#slipped) {
      // The lead has grown by itself, so the past says nothing of it. It may have no margin yet.
      [this.#slipped, this.#slacks, this.#slack, this.#ticks] = [slipped, [], Infinity, 0];
      this.#excess = -TICK_SAMPLES;
      this.#settledAt = SETTLING_TICKS;
    }
    if (this.#ticks >= this.#settledAt) this.#slack = Math.min(this.#slack, slack);
    if (++this.#ticks % SECOND_TICKS) return;
    keepRecent(this.#slacks, this.#slack, REMEMBERED_SECONDS);
    this.#slack = Infinity;
    const [worst, nextWorst = worst] = [...this.#slacks].sort((a, b) => a - b);
    this.#excess = nextWorst - MARGIN;
  }

  /**
   * How many samples to write for a tick. None means that the tick is not played at all, which cannot be heard. Any
   * other change cuts or pads the sound, so it waits until all is `quiet`, unless playback keeps running dry.
   */
  due(quiet) {
    let cut = 0;
    if (this.#excess >= TICK_SAMPLES) cut = TICK_SAMPLES;
    else if (quiet ? Math.abs(this.#excess) > TOLERANCE : this.#excess < -MARGIN) cut = this.#excess;
    if (cut < 0) this.#settledAt = this.#ticks + SETTLING_TICKS;
    if (cut) {
      this.#excess -= cut;
      this.#slack -= cut;
      this.#slacks = this.#slacks.map((slack) => slack - cut);
    }
    return TICK_SAMPLES - cut;
  }
}
