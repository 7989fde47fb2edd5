// What the arrivals of datagrams say of the link, as in streaming/datagrams/meter.py. Times are in seconds.

import { keepRecent } from "./recent.js";
import { ahead, MAX_DEPTH } from "./datagram.js";

const WIDE = 2_000_000;
const [MEMORY, TOLERATED] = [400, 3];
const OUTAGE = 12;
const [PAIRS, LEAST_GAP_S] = [5, 0.003];
const [WINDOW_S, WINDOWS] = [1.5, 40];
const [QUEUE_MS, GROWTH_MS, OVERFLOW] = [250, 40, 0.2];
const PASSING_BYTES = 250;
const [BACKLOG_MS, DRAINING] = [700, 0.75];
const [PATIENCE_S, MAX_PATIENCE_S] = [30, 480];
const [DOUBLING_S, MAX_DOUBLINGS] = [15, 14];

export class Loss {
  /** The highest sequence number, counted on past its wrap. */
  newest = null;
  #first = 0;
  #missing = new Set(); // In order.

  /** Returns how far this datagram is past the newest. More than 1 is a gap, and less is reordering. */
  observe(sequence) {
    if (this.newest === null) {
      this.newest = this.#first = sequence;
      return 1;
    }
    const step = ahead(sequence, this.newest);
    if (step < 1) {
      this.#missing.delete(this.newest + step);
      return step;
    }
    for (let gap = 1; gap < step && step <= OUTAGE + 1; gap++) this.#missing.add(this.newest + gap);
    this.newest += step;
    for (const number of this.#missing) {
      if (number > this.newest - MEMORY) break;
      this.#missing.delete(number);
    }
    return step;
  }

  get share() {
    return this.newest === null ? 0 : this.#missing.size / Math.min(this.newest - this.#first + 1, MEMORY);
  }

  /** How many earlier packets each should repeat. */
  get depth() {
    let beyond = [...this.#missing];
    for (let depth = 1; depth < MAX_DEPTH; depth++) {
      beyond = beyond.filter((number) => this.#missing.has(number + depth));
      if (beyond.length <= TOLERATED) return this.#missing.size ? depth : 0;
    }
    return MAX_DEPTH;
  }
}

export class Capacity {
  #pairs = [];
  #arrived = -Infinity;
  #transit = null;
  #bests = []; // Each window's least transit time.
  #window = { opened: -Infinity, best: Infinity, bytes: 0, count: 0, steps: 0 };
  #growing = 0;
  #queueMs = 0;
  #fullRate = 0;
  #fullUntil = -Infinity;
  #patienceS = PATIENCE_S;

  /** `size` is on the wire, and `step` is from `Loss.observe`. */
  observe(clock, size, step, paired, now) {
    if (paired && step === 1 && this.#transit !== null) {
      const gapS = now - this.#arrived;
      keepRecent(this.#pairs, gapS > LEAST_GAP_S ? size / gapS : WIDE, PAIRS);
    }
    const [transit, window] = [Math.round(1000 * now) - clock, this.#window];
    this.#transit = this.#transit === null ? transit : this.#transit + ahead(transit, this.#transit);
    this.#arrived = now;
    window.best = Math.min(window.best, this.#transit);
    window.bytes += size;
    window.count++;
    window.steps += Math.max(step, 0);
    if (now - window.opened >= WINDOW_S) this.#closeWindow(now);
  }

  /** In bytes a second, or 0 if unknown. A pair that says under `least` was held up by something else. */
  estimate(least, now) {
    let rate = this.#pairs.length ? Math.max(this.#pairRate, least) : 0;
    const doublings = Math.max(now - this.#fullUntil, 0) / DOUBLING_S;
    const share = this.#queueMs > BACKLOG_MS ? DRAINING : 2 ** doublings;
    if (doublings < MAX_DOUBLINGS) rate = Math.min(rate || WIDE, this.#fullRate * share);
    return Math.min(Math.ceil(rate), WIDE);
  }

  get #pairRate() {
    return [...this.#pairs].sort((a, b) => a - b)[this.#pairs.length >> 1];
  }

  #closeWindow(now) {
    const { opened, best, bytes, count, steps } = this.#window;
    this.#growing = best > this.#bests.at(-1) + GROWTH_MS ? this.#growing + 1 : 0;
    keepRecent(this.#bests, best, WINDOWS);
    const overflowing = count < (1 - OVERFLOW) * steps && steps - count > TOLERATED;
    const steady = now - opened < 2 * WINDOW_S; // Or else the link stopped for a while.
    const passingMs = (1000 * PASSING_BYTES) / (this.#pairs.length ? this.#pairRate : WIDE);
    this.#queueMs = best - Math.min(...this.#bests) - passingMs;
    if (this.#queueMs > QUEUE_MS && (this.#growing > 1 || overflowing) && steady) {
      if (now >= this.#fullUntil) {
        const again = now < this.#fullUntil + 3 * DOUBLING_S;
        this.#patienceS = again ? Math.min(2 * this.#patienceS, MAX_PATIENCE_S) : PATIENCE_S;
      }
      [this.#fullRate, this.#fullUntil] = [bytes / (now - opened), now + this.#patienceS];
    }
    this.#window = { opened: now, best: Infinity, bytes: 0, count: 0, steps: 0 };
  }
}
