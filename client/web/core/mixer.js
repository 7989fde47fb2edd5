// Everyone whom a listener hears, as in streaming/call/mixer.py.

import { SAMPLE_RATE, TICK_SAMPLES } from "./clock.js";
import { mix, Playout } from "./playout.js";
import { Seats } from "./seats.js";

const FAREWELL_TICKS = (3 * SAMPLE_RATE) / TICK_SAMPLES; // Someone who has left may still have words in the buffer.
const MAX_LEAVING = 8;
const MAX_WAITING_PACKETS = 512;

export class Mixer {
  /** Frames, of all talkers so far. Those that overflow while no sound is being played are shed. */
  counts = { played: 0, trimmed: 0, concealed: 0, late: 0, shed: 0 };
  #newDecoder;
  #seats = new Seats(this);
  #seated = new Map();
  #leaving = [];
  #waiting = [];

  constructor(newDecoder) {
    this.#newDecoder = newDecoder;
  }

  get quiet() {
    return !this.#everyone.some(({ playout }) => playout.buffer.talking);
  }

  get delayMs() {
    return Math.max(0, ...[...this.#seated.values()].map(({ playout }) => playout.buffer.delayMs));
  }

  get callers() {
    return this.#seats.callers;
  }

  get #everyone() {
    return [...this.#seated.values(), ...this.#leaving];
  }

  isSpeaking(seat) {
    return this.#seated.get(seat)?.playout.buffer.talking ?? false;
  }

  /** Takes a room's messages. */
  receive(message) {
    this.#seats.receive(message);
  }

  push(seat, speech) {
    if (!this.#seated.has(seat)) this.#seated.set(seat, { playout: new Playout(this.#newDecoder()) });
    // A jitter buffer takes packets only between ticks.
    this.#waiting.push([this.#seated.get(seat).playout.buffer, speech]);
    if (this.#waiting.length > MAX_WAITING_PACKETS) this.counts.shed += this.#waiting.shift()[1].frames.length;
  }

  vacate(seat) {
    if (!this.#seated.has(seat)) return;
    if (this.#leaving.length === MAX_LEAVING) this.#close(this.#leaving[0]);
    this.#leaving.push({ ...this.#seated.get(seat), ticksLeft: FAREWELL_TICKS });
    this.#seated.delete(seat);
  }

  async tick() {
    for (const [buffer, speech] of this.#waiting.splice(0)) buffer.push(speech);
    const voices = [];
    for (const { playout } of this.#everyone) {
      voices.push(await playout.tick());
      this.#collect(playout.buffer);
    }
    for (const caller of [...this.#leaving]) {
      if (caller.ticksLeft-- <= 0 && caller.playout.buffer.drained) this.#close(caller);
    }
    return mix(voices);
  }

  #close(leaver) {
    const { buffer } = leaver.playout;
    for (const [owner, speech] of this.#waiting) if (owner === buffer) this.counts.shed += speech.frames.length;
    this.#waiting = this.#waiting.filter(([owner]) => owner !== buffer);
    this.#leaving = this.#leaving.filter((caller) => caller !== leaver);
    buffer.close();
    this.#collect(buffer);
  }

  #collect(buffer) {
    for (const name of Object.keys(this.counts)) {
      this.counts[name] += buffer[name];
      buffer[name] = 0;
    }
  }
}
