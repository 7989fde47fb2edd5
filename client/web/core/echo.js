// Whether the microphone hears the speaker. A browser's echo canceller damps speech while both sides talk, even where
// there is no echo, so the page asks for it only when this finds some.

import { SAMPLE_RATE, TICK_SAMPLES } from "./clock.js";
import { hann, makeFft } from "./fourier.js";
import { dot } from "./dtx.js";

// These count pairs of samples, at 8 kHz. A block of 256 ms from the microphone is sought in the speaker's last second.
const [SPAN, BLOCK] = [8192, 2048];
const HOP = BLOCK / 2;
const [WINDOW, fft] = [hann(BLOCK), makeFft(SPAN)];
const [LOWEST_BIN, HIGHEST_BIN] = [300, 3400].map((hertz) => Math.round((2 * hertz * SPAN) / SAMPLE_RATE));
const LEAST_POWER = 1e-7;
// Where the microphone is this far below the speaker, a match counts for little: headphones leak a bit too.
const FAINT = 10 ** (-45 / 20);
// A correlation's unit is its usual level by chance. Each block's is cut to CHANCE, and added to a fading sum. Two
// voices match now and then, but only an echo does so at one lag time and again, until the sum there reaches PROOF.
const UNIT = Math.sqrt((HIGHEST_BIN - LOWEST_BIN) / 2);
const [CHANCE, FADE, PROOF] = [6.5, 0.85, 17.5];

// The test lasts from the first sound until the chime has had time to come back from a wireless speaker.
const [CHIME_AT, CHIME_SAMPLES, TEST_SAMPLES] = [0.15, 0.6, 1].map((seconds) => seconds * SAMPLE_RATE);
const [CHIME_HERTZ, CHIME_HARMONICS, CHIME_LEVEL] = [330, [1, 2, 3, 4, 5], 0.06];

/** A note that glides up an octave. Steady notes would match at every period, and leave most frequencies untested. */
function chime(position) {
  const share = (position - CHIME_AT) / CHIME_SAMPLES;
  if (share < 0 || share > 1) return 0;
  const phase = (2 * Math.PI * CHIME_HERTZ * (CHIME_SAMPLES / SAMPLE_RATE) * 2 ** share) / Math.LN2;
  const note = CHIME_HARMONICS.reduce((sum, harmonic) => sum + Math.sin(harmonic * phase) / harmonic, 0);
  return CHIME_LEVEL * Math.min(1, 10 * share, 5 * (1 - share)) * note;
}

/** Tests a microphone with a chime, and then keeps listening, since headphones may be unplugged or the volume raised. */
export class EchoWatch {
  found = false;
  #played = new Float32Array(SPAN);
  #heard = new Float32Array(BLOCK);
  #real = new Float32Array(SPAN);
  #imaginary = new Float32Array(SPAN);
  #filled = 0;
  #sum = new Float32Array(SPAN - BLOCK);
  #written = 0;
  #listened = 0;

  /** Whether the microphone's sound may be sent as it is. */
  get clear() {
    return !this.found && this.#listened >= TEST_SAMPLES;
  }

  /** Adds the chime to the first sound that is played. */
  play(samples) {
    if (this.#written > CHIME_AT + CHIME_SAMPLES) return;
    samples.forEach((_, index) => (samples[index] += chime(this.#written++)));
  }

  /** Takes what the speaker played and the microphone heard in one tick. */
  listen(played, heard) {
    if (this.#listened || dot(played, played)) this.#listened += TICK_SAMPLES;
    for (let index = 0; index < TICK_SAMPLES && !this.found; index += 2) {
      this.#played[SPAN - HOP + this.#filled] = (played[index] + played[index + 1]) / 2;
      this.#heard[BLOCK - HOP + this.#filled] = (heard[index] + heard[index + 1]) / 2;
      if (++this.#filled < HOP) continue;
      this.found = this.#search();
      for (const signal of [this.#played, this.#heard]) signal.copyWithin(0, HOP);
      this.#filled = 0;
    }
  }

  #search() {
    if (dot(this.#played, this.#played) < LEAST_POWER * SPAN) return false;
    const [match, sum] = [this.#correlate(), this.#sum];
    let peak = 0;
    for (let lag = 0; lag < sum.length; lag++) {
      sum[lag] = FADE * sum[lag] + Math.max(-CHANCE, Math.min(CHANCE, match[lag] / UNIT));
      peak = Math.max(peak, Math.abs(sum[lag]));
    }
    return peak > PROOF;
  }

  /** With every frequency weighted alike (the phase transform), so that neither a room nor a voice blurs the peak. */
  #correlate() {
    const [real, imaginary] = [this.#real, this.#imaginary];
    real.set(this.#played);
    imaginary.fill(0, BLOCK);
    for (let index = 0; index < BLOCK; index++) imaginary[index] = WINDOW[index] * this.#heard[index];
    fft(real, imaginary); // Both signals at once: a bin and its mirror tell them apart.
    for (let bin = LOWEST_BIN; bin < HIGHEST_BIN; bin++) {
      const mirror = SPAN - bin;
      const a = real[bin] + real[mirror];
      const b = imaginary[bin] - imaginary[mirror];
      const c = imaginary[bin] + imaginary[mirror];
      const d = real[mirror] - real[bin];
      const played = Math.sqrt(a * a + b * b);
      const size = played * (Math.sqrt(c * c + d * d) + FAINT * played) + 1e-20;
      real[bin] = (a * c + b * d) / size;
      imaginary[bin] = (a * d - b * c) / size; // Conjugated, which makes the next transform the inverse.
    }
    for (const part of [real, imaginary]) part.fill(0, 0, LOWEST_BIN).fill(0, HIGHEST_BIN);
    fft(real, imaginary);
    return real;
  }
}
