// Everyone whom a listener hears, as in streaming/call/mixer.py and seats.py.

import { SAMPLE_RATE, TICK_SAMPLES } from "./clock.js";
import { mix, Playout } from "./playout.js";

const FAREWELL_TICKS = (3 * SAMPLE_RATE) / TICK_SAMPLES; // Someone who has left may still have words in the buffer.
const MAX_LEAVING = 8;
const MAX_WAITING_PACKETS = 512;

export class Mixer {
  /** By seat. */
  callers = new Map();
  /** Frames, of all talkers so far. Those that overflow while no sound is being played are shed. */
  counts = { played: 0, trimmed: 0, concealed: 0, late: 0, shed: 0 };
  #newDecoder;
  #leaving = [];
  #waiting = [];

  constructor(newDecoder) {
    this.#newDecoder = newDecoder;
  }

  get quiet() {
    return !this.#everyone.some(({ playout }) => playout.buffer.talking);
  }

  get delayMs() {
    return Math.max(0, ...[...this.callers.values()].map(({ playout }) => playout.buffer.delayMs));
  }

  get #everyone() {
    return [...this.callers.values(), ...this.#leaving];
  }

  receive({ type, seat, ...fields }) {
    const caller = this.callers.get(seat);
    if (type === "voice" && caller) {
      // A jitter buffer takes packets only between ticks.
      this.#waiting.push([caller.playout.buffer, fields]);
      if (this.#waiting.length > MAX_WAITING_PACKETS) this.counts.shed += this.#waiting.shift()[1].frames.length;
    } else if (type === "caller" && caller?.session === fields.session) {
      Object.assign(caller, { name: fields.name, muted: fields.muted });
    } else if (type === "caller") {
      this.#dismiss(seat);
      const { session, name, muted } = fields;
      this.callers.set(seat, { seat, session, name, muted, playout: new Playout(this.#newDecoder()) });
    } else if (type === "left") {
      this.#dismiss(seat);
    } else if (type === "joined") {
      for (const taken of [...this.callers.keys()]) this.#dismiss(taken); // The room now says who is still there.
    }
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

  #dismiss(seat) {
    if (!this.callers.has(seat)) return;
    if (this.#leaving.length === MAX_LEAVING) this.#close(this.#leaving[0]);
    this.#leaving.push({ ...this.callers.get(seat), ticksLeft: FAREWELL_TICKS });
    this.callers.delete(seat);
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
