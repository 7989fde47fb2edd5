// The audio thread. It converts between the device's rate and the codec's, and leaves all else to the worker.

import { SAMPLE_RATE, TICK_SAMPLES } from "../core/clock.js";
import { Resampler } from "../core/resampler.js";
import { Ring } from "../core/ring.js";

const MAX_UNANSWERED_TICKS = 100; // A worker that is further behind loses the newest ticks, which are counted.
// Late playback loses its start, and keeps the talker's rhythm. That would silence a worker that stays late, so after
// 40 ms of gaps playback slips instead. Gaps are forgotten at a twentieth of the rate at which sound is played.
const [MAX_GAPS, FORGETTING] = [4 * TICK_SAMPLES, 0.05];
// After 30 s of exact zeros Chromium stops the speaker and runs on a timer, and the next words find it asleep.
const NEARLY_ZERO = 1e-9;

class Duplex extends AudioWorkletProcessor {
  #down = new Resampler(sampleRate, SAMPLE_RATE);
  #up = new Resampler(SAMPLE_RATE, sampleRate);
  #captured = new Ring(SAMPLE_RATE);
  #queued = new Ring(SAMPLE_RATE);
  #played = new Ring(SAMPLE_RATE);
  #scratch = new Float32Array(SAMPLE_RATE);
  #worker = null;
  #unanswered = 0;
  #started = false;
  #debt = 0;
  #gaps = 0;
  #tick = {
    samples: new Float32Array(TICK_SAMPLES),
    played: new Float32Array(TICK_SAMPLES), // What went to the speaker meanwhile.
    peak: 0, // Before resampling, which would hide clipping.
    slack: 0, // The least that playback had in hand since the last tick.
    starved: 0, // Samples of silence that stood in for playback that came late.
    slipped: 0,
    dropped: 0,
  };

  constructor() {
    super();
    this.port.onmessage = ({ ports: [worker] }) => {
      this.#worker = worker;
      worker.onmessage = ({ data }) => {
        this.#unanswered--;
        this.#started = true;
        this.#queued.write(data.subarray(this.#debt));
        this.#debt = Math.max(0, this.#debt - data.length);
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
    const missing = samples.length - this.#queued.read(samples);
    this.#played.write(samples);
    output.set(this.#up.push(samples, output.length));
    output[0] ||= NEARLY_ZERO;
    if (!this.#started) return;
    const tick = this.#tick;
    tick.starved += missing;
    this.#debt += missing;
    this.#gaps = Math.max(0, this.#gaps + missing - FORGETTING * (samples.length - missing));
    if (this.#gaps > MAX_GAPS) {
      tick.slipped += this.#debt;
      this.#debt = this.#gaps = 0;
    }
    tick.slack = Math.min(tick.slack, this.#queued.length - this.#debt);
  }

  #capture(input) {
    const tick = this.#tick;
    for (let index = 0; index < input.length; index++) tick.peak = Math.max(tick.peak, Math.abs(input[index]));
    this.#captured.write(this.#down.push(input));
    while (this.#captured.length >= TICK_SAMPLES) {
      this.#captured.read(tick.samples);
      this.#played.read(tick.played);
      if (this.#unanswered < MAX_UNANSWERED_TICKS) {
        this.#unanswered++;
        this.#worker.postMessage(tick);
      } else {
        tick.dropped += TICK_SAMPLES;
      }
      tick.peak = 0;
      tick.slack = this.#queued.length - this.#debt;
    }
  }
}

registerProcessor("duplex", Duplex);
