// One talker's adaptive jitter buffer. streaming/jitter.py is the reference, and gives the reasons.
//
// `tick` is asynchronous, as the decoder is. Push packets only between ticks.

import { LOST } from "./packing.js";
import { keepRecent } from "./recent.js";
import { BLOCK_FRAMES, framesAhead, modulo } from "./talkspurts.js";

const [TICK_MS, FRAME_TICKS, SECOND] = [10, 4, 100];
const MAX_FRAMES = 250;
const [HISTORY_S, FLOOR_S, RARE_S] = [20, 3, 3];
const DRIFT = 500;
const FORGIVEN_FRAMES = 2;
const MAX_GUESSES = 8;
const LONG_PAUSE = SECOND / 2;
const EXCESS = 3 * FRAME_TICKS;
const [LAG, PATIENCE] = [8 * FRAME_TICKS, 3 * SECOND];
const MAX_SKIPS = 4;

/** Finds the offset that packets need. A transit time is a packet's arrival less its last frame's place. */
class Transit {
  usual = 0;
  target = 0;
  jitter = 0;
  latest = 0;
  margin = 1;
  #count = 1;
  #seconds = [];
  #blamed = null;

  observe(now, first, count, last) {
    const [seconds, transit] = [this.#seconds, now - FRAME_TICKS * (first + count - 1)];
    this.latest = transit;
    this.margin = Math.max(count, this.#count);
    if (!last) this.#count = count;
    if (!seconds.length || now - seconds.at(-1).start >= SECOND) {
      keepRecent(seconds, { start: now, best: transit, spread: 0 }, HISTORY_S);
    }
    const second = seconds.at(-1);
    second.best = Math.min(second.best, transit);
    const floor = Math.min(...seconds.slice(-FLOOR_S).map((old) => old.best + Math.floor((now - old.start) / DRIFT)));
    const blamed = this.#blamed ?? second;
    blamed.spread = Math.max(blamed.spread, transit - floor);
    this.#blamed = transit - floor > this.jitter + this.margin ? blamed : null;
    const rare = Math.min(Math.floor(seconds.length / 4), RARE_S);
    const spreads = seconds.map((old) => old.spread).sort((a, b) => b - a);
    this.jitter = rare ? Math.max(spreads[rare], Math.floor(this.margin / 2)) : this.margin;
    const filling = FRAME_TICKS * (this.margin - 1);
    this.usual = floor + this.jitter + this.margin + filling;
    this.target = Math.max(this.usual, transit + filling);
  }
}

export class JitterBuffer {
  played = 0;
  concealed = 0;
  late = 0;
  shed = 0;
  talking = false;
  #decode;
  #transit = new Transit();
  #frames = new Map();
  #now = 0;
  #due = 0;
  #stopped = 0;
  #guesses = 0;
  #next = null; // The frame that the decoder's state is ready for.
  #offset = null;
  #shedding = false;
  #deadline = null; // From this tick, shedding drops speech.
  #heard = false;
  #inPause = false;

  /** `decode(number, frame)` says whether the frame was a pause. LOST is concealed, and null is a guess. */
  constructor(decode) {
    this.#decode = decode;
  }

  /** How long the newest packet's last frame waits here. It includes the time to fill a packet. */
  get delayMs() {
    return this.#offset === null ? 0 : TICK_MS * Math.max(0, this.#offset - this.#transit.latest);
  }

  get #head() {
    return Math.min(...this.#frames.keys());
  }

  /** How many ticks the next frame should wait to keep any margin, as when the talker's clock is slow. */
  get #shortfall() {
    return this.#transit.usual - this.#transit.margin + 1 - (this.#now - FRAME_TICKS * this.#next);
  }

  push(speech) {
    const expected = this.#heard ? Math.floor((this.#now - this.#transit.latest) / FRAME_TICKS) : speech.first;
    const [first, count] = [expected + framesAhead(speech.first, expected), speech.frames.length];
    if (!speech.lead) this.#transit.observe(this.#now, first, count, speech.last);
    else if (!this.#heard) this.#transit.latest = this.#now - FRAME_TICKS * (first + count);
    this.#heard = true;
    speech.frames.forEach((frame, index) => {
      const number = first + index;
      if (this.#frames.has(number) || (this.#next !== null && number < this.#next)) this.late++;
      else this.#frames.set(number, { frame, lead: speech.lead, last: speech.last && index === count - 1 });
    });
    for (; this.#frames.size > MAX_FRAMES; this.shed++) this.#frames.delete(this.#head);
  }

  /** What the next 10 ms hold: "frame" (the start of the last one decoded), "more" of it, or "noise". */
  async tick() {
    let output = "noise";
    if (this.#now < this.#due) {
      output = "more";
    } else if (this.talking && this.#inPause && this.#frames.size && !this.#guesses && this.#shortfall > 0) {
      output = "noise";
    } else if ((this.talking && (await this.#goOn())) || (await this.#start())) {
      output = "frame";
      this.#due = this.#now + FRAME_TICKS;
    }
    this.#now++;
    return output;
  }

  /** Begins a talkspurt, if its time has come. */
  async #start() {
    while (this.#frames.size) {
      const head = this.#head;
      if (head !== this.#next && modulo(head, BLOCK_FRAMES)) {
        this.#frames.delete(head);
        this.shed++;
        continue;
      }
      if ([...this.#frames.values()].every((entry) => entry.lead)) return false;
      this.#retime();
      const overdue = this.#now - FRAME_TICKS * head - this.#offset;
      if (overdue < 0) return false;
      if (overdue && this.#frames.get(head).lead) {
        await this.#take(head);
        continue;
      }
      if (!overdue) [this.#shedding, this.#deadline] = [false, null];
      this.talking = true;
      this.#guesses = 0;
      await this.#play(head);
      return true;
    }
    return false;
  }

  /** A new talkspurt keeps the last one's offset, unless that is well off. A long pause hides a change. */
  #retime() {
    const { margin, jitter, target } = this.#transit;
    const tolerance = margin + Math.floor(jitter / 2) + (this.#now - this.#stopped >= LONG_PAUSE ? 0 : FRAME_TICKS);
    const error = this.#offset - target;
    if (this.#offset === null || error <= -margin || error > tolerance) this.#offset = target;
  }

  /** Finds the talkspurt's next 40 ms. False ends it. */
  async #goOn() {
    if (!this.#frames.size && this.#guesses < MAX_GUESSES) {
      await this.#decode(this.#next + this.#guesses, null);
      this.#guesses++;
      this.concealed++;
      return true;
    }
    if (this.#head - this.#next > MAX_GUESSES) {
      this.#stop();
      return false;
    }
    let number = this.#next;
    const guesses = this.#guesses;
    this.#guesses = 0;
    const forgiven = guesses <= FORGIVEN_FRAMES && this.#shortfall + FRAME_TICKS * guesses <= FRAME_TICKS;
    for (let guess = 0; guess < guesses; guess++) {
      if (this.#frames.has(number)) {
        if (!(forgiven && this.#canPass(number, 1))) break;
        this.late++;
      }
      await this.#take(number++);
    }
    await this.#play(number);
    return true;
  }

  /** Decodes this frame, or if there is delay to shed, a later one. */
  async #play(number) {
    let arrived;
    for (let skipsLeft = MAX_SKIPS - 1; ; skipsLeft--) {
      let excess = this.#now - FRAME_TICKS * number - this.#transit.target;
      if (excess < FRAME_TICKS) [this.#shedding, this.#deadline] = [false, null];
      this.#shedding ||= excess >= EXCESS + this.#transit.margin;
      if (excess >= LAG + this.#transit.margin) this.#deadline ??= this.#now + PATIENCE;
      const forced = this.#deadline !== null && this.#now >= this.#deadline;
      while (forced && excess >= FRAME_TICKS * (BLOCK_FRAMES + 1) && this.#canPass(number, BLOCK_FRAMES)) {
        for (let phase = 0; phase < BLOCK_FRAMES; phase++) this.#frames.delete(number++);
        excess -= FRAME_TICKS * BLOCK_FRAMES;
        this.shed += BLOCK_FRAMES;
      }
      const passable = this.#canPass(number, 1);
      arrived = this.#frames.has(number);
      await this.#take(number);
      if (!(this.#shedding && skipsLeft && passable && (this.#inPause || forced))) break;
      number++;
      this.shed++;
    }
    this.#offset = this.#now - FRAME_TICKS * number;
    if (arrived) this.played++;
    else this.concealed++;
  }

  /** Whether these frames are here, and after them another of the same talkspurt. */
  #canPass(number, count) {
    const entries = Array.from({ length: count }, (_, index) => this.#frames.get(number + index));
    const whole = count === 1 || modulo(number, BLOCK_FRAMES) === 0;
    return whole && entries.every((entry) => entry && !entry.last) && this.#frames.has(number + count);
  }

  async #take(number) {
    const entry = this.#frames.get(number);
    this.#frames.delete(number);
    this.#next = number + 1;
    if (entry?.last) this.#stop();
    this.#inPause = await this.#decode(number, entry ? entry.frame : LOST);
  }

  #stop() {
    this.talking = false;
    this.#stopped = this.#now;
  }
}
