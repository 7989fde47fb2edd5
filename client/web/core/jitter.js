// One talker's adaptive jitter buffer. streaming/call/jitter.py is the reference, and gives the reasons.
//
// `tick` is asynchronous, as the decoder is. Push packets only between ticks.

import { LOST } from "./packing.js";
import { keepRecent } from "./recent.js";
import { BLOCK_FRAMES, FRAME_NUMBERS, modulo } from "./talkspurts.js";

const [TICK_MS, FRAME_TICKS, SECOND] = [10, 4, 100];
const MAX_SPAN = 150;
const [MISORDER, MISORDER_TICKS] = [25, 6 * SECOND];
const JUMP = 3 * SECOND;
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
    let floor = Math.min(...seconds.slice(-FLOOR_S).map((old) => old.best + Math.floor((now - old.start) / DRIFT)));
    if (transit - floor > JUMP) for (const old of seconds) old.best = floor = transit;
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
  #end = null; // The number after the newest frame's.
  #arrived = 0; // The tick of the latest packet.
  #overrun = null; // The tick in which speech last went stale.
  #awaited = new Set(); // Frames that were guessed at, and have yet to come.
  #inPause = false;

  /** `decode(number, frame)` says whether the frame was a pause. LOST is concealed, and null is a guess. */
  constructor(decode) {
    this.#decode = decode;
  }

  /** How long the newest packet's last frame waits here. It includes the time to fill a packet. */
  get delayMs() {
    return this.#offset === null ? 0 : TICK_MS * Math.max(0, this.#offset - this.#transit.latest);
  }

  /** Whether nothing more will be played until another packet comes. */
  get drained() {
    return !this.talking && [...this.#frames.values()].every((entry) => entry.lead);
  }

  get #head() {
    return Math.min(...this.#frames.keys());
  }

  /** How many ticks the next frame should wait to keep any margin, as when the talker's clock is slow. */
  get #shortfall() {
    return this.#transit.usual - this.#transit.margin + 1 - (this.#now - FRAME_TICKS * this.#next);
  }

  push(speech) {
    const [first, count] = [this.#unwrap(speech), speech.frames.length];
    if (!speech.lead) this.#transit.observe(this.#now, first, count, speech.last);
    speech.frames.forEach((frame, index) => {
      const number = first + index;
      if (this.#frames.has(number) || (this.#next !== null && number < this.#next)) {
        this.late++;
      } else {
        if (this.#awaited.delete(number)) this.late++;
        this.#frames.set(number, { frame, lead: speech.lead, last: speech.last && index === count - 1 });
      }
    });
    if (first - this.#head > MAX_SPAN) {
      this.#overrun = this.#now;
      this.#stop();
    }
    if (this.#overrun !== this.#now) return;
    const fresh = speech.last ? first + count : first - modulo(first, BLOCK_FRAMES);
    for (const number of this.#frames.keys()) {
      if (number >= fresh) continue;
      this.#frames.delete(number);
      this.shed++;
    }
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

  /** The first frame's number, counted on from the newest. */
  #unwrap(speech) {
    let end = speech.first + speech.frames.length;
    if (this.#end !== null) {
      const least = this.#now - this.#arrived < MISORDER_TICKS ? this.#end - MISORDER : this.#end + 1;
      end = least + modulo(end - least, FRAME_NUMBERS);
    }
    [this.#end, this.#arrived] = [Math.max(end, this.#end ?? 0), this.#now];
    return end - speech.frames.length;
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
      this.concealed += [...this.#awaited].filter((number) => number < head).length;
      this.#awaited.clear();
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
      this.#awaited.add(this.#next + this.#guesses++);
      return true;
    }
    if (this.#head - this.#next > MAX_GUESSES) {
      this.#stop();
      return false;
    }
    let number = this.#next;
    const guesses = this.#guesses;
    this.#guesses = 0;
    this.#awaited.clear();
    const forgiven = guesses <= FORGIVEN_FRAMES && this.#shortfall + FRAME_TICKS * guesses <= FRAME_TICKS;
    for (let guess = 0; guess < guesses; guess++) {
      if (this.#frames.has(number) && !(forgiven && this.#canPass(number, 1))) break;
      this.concealed++;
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
