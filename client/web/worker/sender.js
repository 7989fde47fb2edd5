import { Detector, levels, Suppressor } from "../core/dtx.js";
import { BLOCK_FRAMES, Packer } from "../core/talkspurts.js";
import { Encoder } from "./codec.js";

/** From the microphone's samples to packets. Silence is encoded too, so that the first word finds the state warm. */
export class Sender {
  #encoder;
  #frame;
  #filled = 0;
  #number = 0;
  #bitrate = null;
  #detector = new Detector();
  #suppressor = new Suppressor();
  #packer = new Packer();

  constructor(codec) {
    this.#encoder = new Encoder(codec);
    this.#frame = new Float32Array(codec.manifest.frame_samples);
  }

  get talking() {
    return this.#suppressor.talking;
  }

  /** Takes one tick, and returns the packets that it completes. Unless `open`, silence takes its place. */
  async push(samples, { open, bitrate, packetFrames }) {
    this.#frame.set(open ? samples : samples.fill(0), this.#filled);
    this.#filled = (this.#filled + samples.length) % this.#frame.length;
    if (this.#filled) return [];
    const number = this.#number++;
    if (number % BLOCK_FRAMES === 0) this.#bitrate = bitrate;
    const frame = await this.#encoder.encode(this.#frame, number, this.#bitrate);
    const runs = this.#suppressor.push(number, this.#bitrate, frame, this.#detector.isSpeech(levels(this.#frame)));
    return runs.flatMap((run) => this.#packer.push(run, packetFrames));
  }

  flush() {
    return this.#packer.flush();
  }
}
