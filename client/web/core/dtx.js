// Silence suppression, as in streaming/call/dtx.py.

import { SAMPLE_RATE } from "./clock.js";
import { makeFft } from "./fourier.js";
import { keepRecent } from "./recent.js";
import { BLOCK_FRAMES } from "./talkspurts.js";

const EDGES_HZ = [100, 500, 1000, 2000, 4000, 8000];
const MARGINS_DB = [10, 9.5, 8, 7, 6.5];
const FLOOR_FRAMES = 125;
const SILENCE_DBFS = -90;
const HANGOVER_FRAMES = 8;
const [CLEAR_DB, HOLD_FRAMES_A_DB, MAX_HOLD_FRAMES] = [28, 3, 32];
const PEAK_FALL_DB = 0.1;
const [FFT_SIZE, TAPER_SAMPLES] = [1024, 64];

export function dot(left, right) {
  let sum = 0;
  for (let index = 0; index < left.length; index++) sum += left[index] * right[index];
  return sum;
}

export const levelDbfs = (samples) => 10 * Math.log10(dot(samples, samples) / samples.length + 1e-10);

const fft = makeFft(FFT_SIZE);

/** The frame's level in each band, in dBFS. White noise gets its own level in every band. */
export function levels(frame) {
  const [real, imaginary] = [new Float32Array(FFT_SIZE), new Float32Array(FFT_SIZE)];
  let energy = 0;
  for (let at = 1; at < frame.length; at++) {
    const window = Math.min(at / TAPER_SAMPLES, (frame.length - at) / TAPER_SAMPLES, 1);
    real[at - 1] = (frame[at] - frame[at - 1]) * window;
    energy += window ** 2;
  }
  fft(real, imaginary);
  const edges = EDGES_HZ.map((hz) => Math.ceil((hz * FFT_SIZE) / SAMPLE_RATE));
  return MARGINS_DB.map((_, band) => {
    let [power, white] = [0, 0];
    for (let bin = edges[band]; bin < edges[band + 1]; bin++) {
      power += real[bin] ** 2 + imaginary[bin] ** 2;
      white += (2 * Math.sin((Math.PI * bin) / FFT_SIZE)) ** 2;
    }
    return 10 * Math.log10(power / (white * energy) + 10 ** (SILENCE_DBFS / 10));
  });
}

/** Tells speech from a steady background, by differences of level alone. */
export class Detector {
  #history = MARGINS_DB.map(() => [SILENCE_DBFS]);
  #peak = SILENCE_DBFS;
  #sinceSound = MAX_HOLD_FRAMES;
  #stoodOut = false;

  isSpeech(frameLevels) {
    const floors = this.#history.map((history, band) => {
      keepRecent(history, frameLevels[band], FLOOR_FRAMES);
      return Math.min(...history);
    });
    const standsOut = frameLevels.some((level, band) => level - floors[band] > MARGINS_DB[band]);
    this.#peak = Math.max(...frameLevels, this.#peak - PEAK_FALL_DB);
    this.#sinceSound = standsOut && this.#stoodOut ? 0 : this.#sinceSound + 1;
    this.#stoodOut = standsOut;
    const hold = HOLD_FRAMES_A_DB * (CLEAR_DB - (this.#peak - Math.max(...floors)));
    return standsOut || this.#sinceSound < Math.min(hold, MAX_HOLD_FRAMES);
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
