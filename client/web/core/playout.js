// From packets to sound: a decoder, a jitter buffer and comfort noise for each talker, and their mix, as in
// streaming/call/playout.py.

import { accelerate } from "./accelerate.js";
import { TICK_SAMPLES } from "./clock.js";
import { JitterBuffer } from "./jitter.js";
import { LOST } from "./packing.js";
import { keepRecent } from "./recent.js";
import { FRAME_TICKS } from "./transit.js";
import { dot, levelDbfs } from "./dtx.js";

const [PAUSE_BELOW_DB, PEAK_FALL_DB] = [25, 0.1];
const [NOISE_FRAMES, MAX_NOISE_DBFS] = [8, -45];
const FADE_SAMPLES = 80;
const KNEE = 0.8;

/** Noise with the level and tilt of the quietest recent frame: after a hangover, the talker's own background. */
class ComfortNoise {
  #recent = [];
  #value = 0;

  learn(frame) {
    const tilt = dot(frame.subarray(1), frame) / (dot(frame, frame) + 1e-12);
    keepRecent(this.#recent, { level: levelDbfs(frame), tilt: Math.min(Math.max(tilt, 0), 0.9) }, NOISE_FRAMES);
  }

  tick() {
    const output = new Float32Array(TICK_SAMPLES);
    if (!this.#recent.length) return output;
    const { level, tilt } = this.#recent.reduce((least, other) => (other.level < least.level ? other : least));
    // Uniform noise of width 1 has a variance of 1/12, which the filter raises by 1 / (1 - tilt²).
    const gain = 10 ** (Math.min(level, MAX_NOISE_DBFS) / 20) * Math.sqrt(12 * (1 - tilt ** 2));
    return output.map(() => (this.#value = tilt * this.#value + gain * (Math.random() - 0.5)));
  }
}

/** One talker. `decoder` has `decode(frame, number)` and `copy()`. */
export class Playout {
  buffer = new JitterBuffer((number, frame) => this.#decode(number, frame));
  #decoder;
  #guesser = null;
  #noise = new ComfortNoise();
  #frame = null; // The sound that was decoded last.
  #ahead = new Float32Array(0); // The sound that is yet to be played.
  #ticksLeft = 0; // Of the frame that is playing.
  #output = new Float32Array(TICK_SAMPLES);
  #peakDbfs = -100;
  #decoded = 0; // In this tick.
  #number = -1;
  #inNoise = false;
  #seam = false;

  constructor(decoder) {
    this.#decoder = decoder;
  }

  async tick() {
    this.#decoded = 0;
    this.#seam = false;
    const kind = await this.buffer.tick();
    const noise = kind === "noise";
    let seam = noise !== this.#inNoise;
    if (!noise && kind !== "more") {
      seam ||= this.#seam || this.#decoded > 1 || this.#ticksLeft > 0;
      this.#begin(kind === "quick", seam);
    }
    const output = noise ? this.#noise.tick() : this.#ahead.slice(0, TICK_SAMPLES);
    if (!noise) [this.#ahead, this.#ticksLeft] = [this.#ahead.subarray(TICK_SAMPLES), this.#ticksLeft - 1];
    if (seam) {
      // The last samples, backwards, carry on from the last value. Fading from them leaves no click.
      for (let index = 0; index < FADE_SAMPLES; index++) {
        const share = (index + 1) / (FADE_SAMPLES + 1);
        output[index] = share * output[index] + (1 - share) * this.#output.at(-1 - index);
      }
    }
    this.#output = output;
    this.#inNoise = noise;
    return output;
  }

  /** Starts on the last frame, after any samples that a quick frame left over, if it follows on from them. */
  #begin(quick, seam) {
    this.#ahead = seam || !this.#ahead.length ? this.#frame : Float32Array.of(...this.#ahead, ...this.#frame);
    this.#ticksLeft = quick ? FRAME_TICKS - 1 : FRAME_TICKS;
    if (quick) this.#ahead = accelerate(this.#ahead, this.#ticksLeft * TICK_SAMPLES);
  }

  async #decode(number, frame) {
    this.#guesser = frame === null ? (this.#guesser ?? this.#decoder.copy()) : null;
    this.#seam ||= number !== this.#number + 1;
    this.#number = number;
    this.#decoded++;
    this.#frame = await (this.#guesser ?? this.#decoder).decode(frame ?? LOST, number);
    const level = levelDbfs(this.#frame);
    if ((frame ?? LOST) !== LOST) {
      this.#noise.learn(this.#frame);
      this.#peakDbfs = Math.max(level, this.#peakDbfs - PEAK_FALL_DB);
    }
    if (frame !== null) this.buffer.inPause = level < this.#peakDbfs - PAUSE_BELOW_DB;
  }
}

/** The sum of one tick from each talker. What would clip is rounded off; the rest is untouched. */
export function mix(voices) {
  const total = new Float32Array(TICK_SAMPLES);
  for (let index = 0; index < TICK_SAMPLES; index++) {
    let sum = 0;
    for (const voice of voices) sum += voice[index];
    const over = Math.abs(sum) - KNEE;
    total[index] = over > 0 ? Math.sign(sum) * (KNEE + (1 - KNEE) * Math.tanh(over / (1 - KNEE))) : sum;
  }
  return total;
}
