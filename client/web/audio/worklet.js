// The audio thread. It converts between the device's rate and the codec's, and leaves all else to the worker.

import { SAMPLE_RATE, TICK_SAMPLES } from "../core/clock.js";
import { Resampler } from "../core/resampler.js";
import { Ring } from "../core/ring.js";

const MAX_UNANSWERED_TICKS = 100; // A worker that is further behind loses the newest ticks, which are counted.

class Duplex extends AudioWorkletProcessor {
  #down = new Resampler(sampleRate, SAMPLE_RATE);
  #up = new Resampler(SAMPLE_RATE, sampleRate);
  #captured = new Ring(SAMPLE_RATE);
  #queued = new Ring(SAMPLE_RATE);
  #scratch = new Float32Array(SAMPLE_RATE);
  #worker = null;
  #unanswered = 0;
  #started = false;
  #tick = {
    samples: new Float32Array(TICK_SAMPLES),
    peak: 0, // Before resampling, which would hide clipping.
    slack: 0, // The least that playback had in hand since the last tick.
    starved: 0, // Samples of silence that stood in for playback that came late.
    dropped: 0,
  };

  constructor() {
    super();
    this.port.onmessage = ({ ports: [worker] }) => {
      this.#worker = worker;
      worker.onmessage = ({ data }) => {
        this.#unanswered--;
        this.#queued.write(data);
      };
    };
  }

  process([[input]], [[output]]) {
    if (this.#worker) {
      this.#play(output);
      // With no microphone the input has no channels, and playback still needs its ticks.
      this.#capture(input ?? this.#scratch.subarray(0, output.length).fill(0));
    }
    return true;
  }

  #play(output) {
    const samples = this.#scratch.subarray(0, this.#up.inputFor(output.length));
    const count = this.#queued.read(samples);
    this.#started ||= count > 0;
    this.#tick.slack = Math.min(this.#tick.slack, this.#queued.length);
    if (this.#started) this.#tick.starved += samples.length - count;
    output.set(this.#up.push(samples, output.length));
  }

  #capture(input) {
    const tick = this.#tick;
    for (let index = 0; index < input.length; index++) tick.peak = Math.max(tick.peak, Math.abs(input[index]));
    this.#captured.write(this.#down.push(input));
    while (this.#captured.length >= TICK_SAMPLES) {
      this.#captured.read(tick.samples);
      if (this.#unanswered < MAX_UNANSWERED_TICKS) {
        this.#unanswered++;
        this.#worker.postMessage(tick);
      } else {
        tick.dropped += TICK_SAMPLES;
      }
      tick.peak = 0;
      tick.slack = this.#queued.length;
    }
  }
}

registerProcessor("duplex", Duplex);
