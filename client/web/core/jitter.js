// One talker's adaptive jitter buffer. streaming/call/jitter.py is the reference, and gives the reasons.
//
// `tick` is asynchronous, as the decoder is. Push packets only between ticks.

import { LOST } from "./packing.js";
import { BLOCK_FRAMES, FRAME_NUMBERS, modulo } from "./talkspurts.js";
import { FRAME_TICKS, SECOND, TICK_MS, Transit } from "./transit.js";

const [MAX_SPAN, BACKLOG] = [200, 50];
const MEMORY = 250;
const WRAP_TICKS = FRAME_TICKS * (FRAME_NUMBERS - 2 * MEMORY);
const MAX_GUESSES = 8;
const MAX_GAP = 50;
const LONG_PAUSE = SECOND / 2;
const [GENTLE_LAG, FULL_LAG] = [6, 48];

const blockStart = (number) => number - modulo(number, BLOCK_FRAMES);

export class JitterBuffer {
  played = 0;
  trimmed = 0;
  concealed = 0;
  late = 0;
  shed = 0;
  talking = false;
  /** Whether the frame that was decoded last, guesses aside, is a pause. The decoder sets it. */
  inPause = false;
  #decode;
  #transit = new Transit();
  #frames = new Map();
  #known = new Map(); // Recent frames that came, and as LOST those that count as concealed.
  #now = 0;
  #due = 0;
  #stopped = 0;
  #guesses = 0;
  #next = null; // The frames before this one have had their turn.
  #intact = false; // Whether the decoder's state is ready for that frame.
  #open = false; // Whether that frame belongs to the same talkspurt as the one before.
  #begun = false; // Whether a frame began in the last tick.
  #heard = false; // Whether that frame had come.
  #offset = null;
  #end = null; // The number after the newest frame's.
  #arrived = 0; // The tick of the newest packet.
  #overrun = null; // The tick in which a backlog last went stale.
  #catchingUp = false;
  #haste = 0;

  /** In `decode(number, frame)`, LOST is concealed, and null is a guess. */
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

  push(speech) {
    const { frames, lead, last, repaired } = speech;
    const first = this.#unwrap(speech);
    const end = first + frames.length;
    const fresh = Array.from(frames, (_, index) => first + index).filter((number) => this.#recall(number) === LOST);
    if (!fresh.length) return;
    const newest = this.#end === null || end > this.#end;
    if (repaired && !lead) this.#transit.observeRepair(this.#now, fresh[0], end - fresh[0], last);
    else if (newest && !lead) this.#transit.observe(this.#now, first, frames.length, last);
    else if (!lead) this.#transit.observeOvertaken(this.#now, first, frames.length);
    for (const number of fresh) {
      const leads = lead && modulo(number + 1, BLOCK_FRAMES) > 0;
      this.#store(number, { frame: frames[number - first], lead: leads, last: last && number === end - 1 });
    }
    if (!newest) return;
    [this.#end, this.#arrived] = [end, this.#now];
    this.#bound(first, end, last);
  }

  /**
   * What the next 10 ms hold: "frame" (the start of the last one decoded), "quick" (the same, but it has three ticks),
   * "more" of it, or "noise".
   */
  async tick() {
    if (this.#begun) this.#settle();
    const output = this.#now < this.#due ? "more" : (this.talking && (await this.#goOn())) || (await this.#start());
    this.#now++;
    return output;
  }

  /** Counts what will now never be played. */
  close() {
    if (this.#begun) this.#settle();
    this.#shed(Infinity);
  }

  #recall(number) {
    return this.#known.get(number) ?? LOST;
  }

  /** The first frame's number, counted on from the newest. */
  #unwrap(speech) {
    if (this.#end === null) return speech.first;
    const least = this.#end - MEMORY;
    const first = least + modulo(speech.first - least, FRAME_NUMBERS);
    if (first >= this.#end) return first;
    const pairs = Array.from(speech.frames, (frame, index) => [this.#recall(first + index), frame]);
    const same = pairs.filter(([known]) => known !== LOST).map(([known, frame]) => known === frame);
    const wrapped = same.length ? same.includes(false) : this.#now - this.#arrived >= WRAP_TICKS;
    return wrapped ? first + FRAME_NUMBERS : first;
  }

  #store(number, entry) {
    if (this.#next !== null && number < this.#next) {
      this.late++;
      if (!this.#known.has(number)) this.shed++;
    } else {
      this.#frames.set(number, entry);
      if (this.#next !== null && number < this.#next + this.#guesses) {
        this.late++;
        if (number === this.#next) this.#due = this.#now;
      }
    }
    this.#known.set(number, entry.frame);
  }

  /** Drops what the newest packet has made stale. */
  #bound(first, end, last) {
    if (first - this.#head > MAX_SPAN) {
      if (this.#frames.size > BACKLOG) this.#overrun = this.#now;
      this.#shed(first - MAX_SPAN);
    }
    if (this.#overrun === this.#now) this.#shed(last ? end : blockStart(first));
    if (this.#known.size > 2 * MEMORY) this.#known = new Map([...this.#known].filter(([at]) => at >= end - MEMORY));
  }

  /** Begins a talkspurt, or resumes one that broke off, if its time has come. */
  async #start() {
    if (!this.#frames.size || this.drained) return "noise";
    this.#retime();
    let head = this.#head;
    if (!(head === this.#next && this.#intact)) head += modulo(-head, BLOCK_FRAMES);
    let overdue = this.#now - FRAME_TICKS * head - this.#offset;
    if (overdue < 0) return "noise";
    this.#shed(head);
    for (; overdue > 0 && this.#frames.get(head)?.lead; overdue -= FRAME_TICKS) {
      await this.#take(head++);
      this.trimmed++;
    }
    if (overdue < 0 || !this.#frames.has(head)) return "noise";
    this.talking = true;
    this.#catchingUp &&= overdue > 0;
    return this.#play(head);
  }

  /** A new talkspurt keeps the last one's offset, unless that is well off. A long pause hides a change. */
  #retime() {
    const { least, target, tolerance, size } = this.#transit;
    const most = target + tolerance + (this.#now - this.#stopped >= LONG_PAUSE ? 0 : FRAME_TICKS);
    const offset = this.#offset;
    if (offset === null || offset < Math.max(least, target - size + 1) || offset > most) this.#offset = target;
  }

  /** Finds the talkspurt's next sound. Null ends it. */
  async #goOn() {
    let number = this.#next;
    if (!this.#frames.size && this.#guesses < MAX_GUESSES) {
      await this.#decode(number + this.#guesses++, null);
      this.#due = this.#now + FRAME_TICKS;
      return "frame";
    }
    if (this.#head - number > MAX_GUESSES) {
      this.#stop();
      return null;
    }
    if (this.inPause && !this.#guesses && this.#now - FRAME_TICKS * number < this.#transit.least) return "noise";
    for (let left = this.#guesses; left && !this.#frames.has(number); left--) await this.#take(number++);
    return this.#play(number);
  }

  /** Decodes this frame, and chooses its pace. */
  async #play(number) {
    const heard = this.#frames.has(number);
    await this.#take(number);
    [this.#begun, this.#heard, this.#offset] = [true, heard, this.#now - FRAME_TICKS * number];
    const lag = this.#offset - this.#transit.target;
    this.#catchingUp = lag > (this.#catchingUp ? 0 : this.#transit.tolerance + FRAME_TICKS);
    this.#haste = this.#catchingUp ? this.#haste + Math.min(Math.max(lag, GENTLE_LAG), FULL_LAG) : 0;
    this.#due = this.#now + FRAME_TICKS;
    if (this.#haste < FULL_LAG) return "frame";
    this.#haste -= FULL_LAG;
    this.#offset--;
    this.#due--;
    return "quick";
  }

  /** Counts the frame that has played for one tick, and cuts it short if it is a pause that can go. */
  #settle() {
    const rest = this.#due - this.#now;
    const trim = this.#catchingUp && this.inPause && this.#offset - rest >= this.#transit.target;
    if (trim) [this.#offset, this.#due] = [this.#offset - rest, this.#now];
    if (this.#heard) this[trim ? "trimmed" : "played"]++;
    this.#begun = false;
  }

  /** Gives the decoder this frame, or tells it that the frame is lost. */
  async #take(number) {
    if (!this.#frames.has(number)) this.#conceal(number, number + 1);
    await this.#decode(number, this.#pop(number, true));
  }

  /** Drops the frames before this one. */
  #shed(end) {
    for (const number of [...this.#frames.keys()].filter((at) => at < end).sort((a, b) => a - b)) {
      this.#pop(number, false);
      this.shed++;
      this.#stop();
    }
  }

  /** It is this frame's turn. Any that it passes never came. */
  #pop(number, intact) {
    if (this.#next !== null && number > this.#next) {
      const most = this.inPause ? Math.max(this.#transit.size, MAX_GUESSES) : MAX_GAP;
      if (this.#open) this.#conceal(this.#next, Math.min(number, this.#next + most));
      this.#conceal(Math.max(this.#next, blockStart(number)), number);
    }
    const { frame, last } = this.#frames.get(number) ?? { frame: LOST, last: false };
    this.#frames.delete(number);
    [this.#next, this.#intact, this.#open, this.#guesses] = [number + 1, intact, !last, 0];
    if (last) this.#stop();
    return frame;
  }

  #conceal(first, end) {
    for (let number = first; number < end; number++) {
      if (!this.#known.has(number)) this.concealed++;
      this.#known.set(number, LOST);
    }
  }

  #stop() {
    this.talking = false;
    this.#stopped = this.#now;
  }
}
