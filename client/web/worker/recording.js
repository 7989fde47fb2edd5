import { SAMPLE_RATE, TICK_SAMPLES } from "../core/clock.js";

const [LEAST_SECONDS, MOST_SECONDS] = [0.2, 10];

/** Hear yourself: keeps what the microphone gives, and then runs it through the codec at each bit rate. */
export class Recording {
  quiet = true;
  #samples = new Float32Array(MOST_SECONDS * SAMPLE_RATE);
  #length = 0;
  #codec;
  #tell;

  constructor(codec, tell) {
    this.#codec = codec;
    this.#tell = tell;
  }

  play() {
    return new Float32Array(TICK_SAMPLES);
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
      for (const bitrate of [...this.#codec.layout.bitrates].reverse()) {
        takes.push({ bitrate, ...(await this.#codec.roundtrip(samples, bitrate)) });
      }
    }
    this.#tell("takes", { takes });
  }
}
