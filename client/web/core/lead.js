import { SAMPLE_RATE, TICK_SAMPLES } from "./clock.js";
import { keepRecent } from "./recent.js";

const MARGIN = (5 * SAMPLE_RATE) / 1000;
const SECOND_TICKS = SAMPLE_RATE / TICK_SAMPLES;
const REMEMBERED_SECONDS = 4;

/**
 * How far the worker writes ahead of the speaker. That must cover the device's block, which is 3 ms on one machine
 * and 100 on another, and the time to decode. It grows by itself when playback runs dry, since late samples are
 * played late and not dropped. This keeps a small margin over the worst of the last seconds, and gives back the rest.
 */
export class Lead {
  #slacks = [];
  #slack = Infinity;
  #ticks = 0;
  #excess = -4 * MARGIN;

  /**
   * How many samples to write for a tick that had `slack` in hand. None means that the tick is not played at all.
   * Any other change cuts or pads the sound, so it waits until all is `quiet`.
   */
  due(slack, quiet) {
    this.#slack = Math.min(this.#slack, slack);
    if (++this.#ticks % SECOND_TICKS === 0) {
      keepRecent(this.#slacks, this.#slack, REMEMBERED_SECONDS);
      this.#excess = Math.min(...this.#slacks) - MARGIN;
      this.#slack = Infinity;
    }
    let cut = 0;
    if (this.#excess >= TICK_SAMPLES) cut = TICK_SAMPLES;
    else if (quiet) cut = this.#excess;
    if (cut) {
      this.#excess -= cut;
      this.#slack -= cut;
      this.#slacks = this.#slacks.map((old) => old - cut);
    }
    return TICK_SAMPLES - cut;
  }
}
