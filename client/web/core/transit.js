// How long a talker's packets take, and so how long their frames must wait in a jitter buffer.
// streaming/call/transit.py is the reference, and gives the reasons.

import { keepRecent } from "./recent.js";

export const [TICK_MS, FRAME_TICKS, SECOND] = [10, 4, 100];
const [STALL, JUMP] = [SECOND, 3 * SECOND];
const [HISTORY_S, FLOOR_S, RARE_S] = [20, 3, 3];
const DRIFT = 500;
const [REPAIR_PACKETS, RARE_REPAIRS] = [400, 5];
const [MAX_LOST, MAX_WAIT] = [60, 32];

/** Finds the offset that packets need. A transit time is a packet's arrival less its last frame's place. */
export class Transit {
  least = 0;
  target = 0;
  tolerance = 0;
  latest = 0;
  size = 1;
  #count = 1;
  #floor = 0;
  #jitter = 0;
  #packets = 0;
  #first = 0;
  #seconds = [];
  #blamed = null;
  #repairs = [];
  #need = 0; // In ticks for each frame of a packet.

  /** A packet came, and is the newest. */
  observe(now, first, count, last) {
    this.size = Math.max(count, this.#count);
    if (!last) this.#count = count;
    this.#packets++;
    this.#first = first;
    while (this.#repairs.length && this.#packets - this.#repairs[0].packet > REPAIR_PACKETS) {
      this.#repairs.shift();
      this.#weighRepairs();
    }
    this.latest = now - FRAME_TICKS * (first + count - 1);
    this.#measure(now, this.latest);
  }

  /** A packet came after a newer one. */
  observeOvertaken(now, first, count) {
    const transit = now - FRAME_TICKS * (first + count - 1);
    if (!this.#seconds.length || transit - this.#floor <= STALL) this.#measure(now, transit);
  }

  /** Frames came as repeats. */
  observeRepair(now, first, count, last) {
    const transit = now - FRAME_TICKS * (first + count - 1);
    if (!this.#seconds.length || transit < this.#floor) {
      this.latest = transit;
      this.#measure(now, transit);
    } else if (!last && first - this.#first <= MAX_LOST) {
      const lateness = now - FRAME_TICKS * (first + this.size - 1) - this.#floor;
      keepRecent(this.#repairs, { packet: this.#packets, need: lateness / this.size }, REPAIR_PACKETS);
      this.#weighRepairs();
      this.#aim();
    }
  }

  #weighRepairs() {
    const needs = this.#repairs.map(({ need }) => need).sort((a, b) => b - a);
    this.#need = needs[Math.floor(needs.length / RARE_REPAIRS)] ?? 0;
  }

  #measure(now, transit) {
    const seconds = this.#seconds;
    if (!seconds.length || now - seconds.at(-1).start >= SECOND) {
      keepRecent(seconds, { start: now, best: transit, spread: 0 }, HISTORY_S);
    }
    const second = seconds.at(-1);
    second.best = Math.min(second.best, transit);
    let floor = Math.min(...seconds.slice(-FLOOR_S).map((old) => old.best + Math.floor((now - old.start) / DRIFT)));
    if (transit - floor > JUMP) for (const old of seconds) old.best = floor = transit;
    const blamed = this.#blamed ?? second;
    blamed.spread = Math.max(blamed.spread, transit - floor);
    this.#blamed = transit - floor > this.#jitter + this.size ? blamed : null;
    const spreads = seconds.map(({ spread }) => (spread <= STALL ? spread : 0)).sort((a, b) => b - a);
    const rare = Math.min(Math.floor(spreads.length / 4), RARE_S);
    this.#floor = floor;
    this.#jitter = rare ? Math.max(spreads[rare], Math.floor(this.size / 2)) : this.size;
    this.#aim();
  }

  #aim() {
    const [margin, filling] = [this.size, FRAME_TICKS * (this.size - 1)];
    const wait = Math.min(Math.trunc(this.#need * this.size + 0.5), Math.max(FRAME_TICKS * this.size, MAX_WAIT));
    this.least = this.#floor + filling + Math.max(this.#jitter, wait) + 1;
    this.target = Math.max(this.least, this.#floor + filling + this.#jitter + margin, this.latest + filling);
    this.tolerance = margin + Math.floor(this.#jitter / 2);
  }
}
