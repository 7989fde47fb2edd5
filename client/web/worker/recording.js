import { SAMPLE_RATE } from "../core/clock.js";

const [LEAST_SECONDS, MOST_SECONDS] = [0.2, 10];

/** Hear yourself: keeps what the microphone gives, and then runs it through the codec at each bit rate. */
export class Recording {
  #samples = new Float32Array(MOST_SECONDS * SAMPLE_RATE);
  #length = 0;
  #codec;
  #tell;

  constructor(codec, tell) {
    this.#codec = codec;
    this.#tell = tell;
  }

  play(count) {
    return new Float32Array(count);
  }

  capture(samples) {
    const kept = samples.subarray(0, this.#samples.length - this.#length);
    this.#samples.set(kept, this.#length);
    this.#length += kept.length;
  }

  report() {
    this.#tell("recording", { seconds: this.#length / SAMPLE_RATE, limit: MOST_SECONDS });
  }

  async end() {
    const samples = this.#samples.slice(0, this.#length);
    const takes = [];
    if (samples.length >= LEAST_SECONDS * SAMPLE_RATE) {
      takes.push({ bitrate: null, samples, bytes: 2 * samples.length });
      for (const [rate, bitrate] of [...this.#codec.layout.bitrates.entries()].reverse()) {
        takes.push({ bitrate, ...(await this.#codec.roundtrip(samples, rate)) });
      }
    }
    this.#tell("takes", { takes });
  }
}
