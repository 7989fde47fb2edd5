// A caller's end of its datagrams, as in streaming/datagrams/path.py. Times are in seconds.

import { keepRecent } from "./recent.js";
import { FRAME_NUMBERS, join, modulo } from "./talkspurts.js";
import { ahead, NO_FEEDBACK, packDatagram, packFeedback, packRuns, PAIR_CHUNK, parse, WRAP } from "./datagram.js";
import { Capacity, Loss } from "./meter.js";
import { choose, FRAME_S } from "./plan.js";
import { Repeater, Sieve } from "./redundancy.js";

const OWN_STREAM = 0;
const [REPORT_S, GRACE_S, STALE_S] = [2, 1, 2];
const [ASK_S, PROBE_S, MAX_PROBE_S] = [0.4, 1, 15];
const ASK_BYTES = 250;
const REORDER_S = 0.06;
const [FIRST_PAIRS, FIRST_PAIR_S, PAIR_S] = [3, 1.5, 30];
const [RESEND_S, FADE_S, PARTING_S, MAX_LOGGED] = [6, 12, 1, 512];
const ROUND_TRIPS = 30;

/** In as few packets as can be. */
function joined(log) {
  const packets = [];
  for (const { speech } of log) {
    const both = packets.length && join(packets.at(-1), speech);
    if (both) packets.pop();
    packets.push(both || { ...speech, first: speech.first % FRAME_NUMBERS });
  }
  return packets;
}

/** Send speech here while `carrying`, and otherwise on the WebSocket. Call `tick` once `due` has come. */
export class Path {
  /** True from each confirmation until `fallBack`. */
  carrying = false;
  due = 0;
  /** The user's choice, if any. */
  profile = null;
  figures = () => [];
  /** What the carrier sends by itself for each datagram that comes. A plan leaves room for it. */
  ackBytes = 0;
  /** Whether datagrams that are sent together leave together. If not, the link is taken to be the same both ways. */
  sendsPairs = true;
  /** The far end's last report. */
  far = NO_FEEDBACK;
  loss = new Loss();
  heardAt = -Infinity;
  roundTripMs = 0;
  #layout;
  #transmit;
  #overhead;
  #repeater = new Repeater();
  #sieve = new Sieve();
  #capacity = new Capacity();
  #roundTrips = [];
  #log = [];
  #told = NO_FEEDBACK;
  #sequence = 0;
  #confirmed = 0;
  #depth = 0;
  #pairs = 0;
  #clock = 0; // The far end's clock less ours, in ms, as of its newest datagram.
  #reportedAt = -Infinity;
  #confirmedAt = -Infinity;
  #pairedAt = -Infinity;
  #spokeAt = -Infinity;
  #speechUntil = -Infinity;
  #askingSince = null;
  #urgentAt = Infinity;
  #repeatAt = Infinity;

  /** `transmit` says whether it had anywhere to send. `overhead` is the carrier's IP bytes a datagram. */
  constructor(layout, transmit, overhead) {
    [this.#layout, this.#transmit, this.#overhead] = [layout, transmit, overhead];
  }

  plan(bitrates = this.#layout.bitrates) {
    const roundTripMs = this.#roundTrips.length && Math.min(...this.#roundTrips);
    const known = [this.far.capacity, this.sendsPairs ? 0 : this.#told.capacity].filter(Boolean);
    const capacity = known.length && Math.min(...known);
    return choose({ depth: this.far.depth, capacity, roundTripMs, overhead: this.#overhead + this.ackBytes }, bitrates, this.profile);
  }

  /** Whether the far end has stopped confirming datagrams, or never began. */
  isStale(now) {
    return !this.carrying || (this.#askingSince !== null && now - this.#askingSince > STALE_S + this.roundTripMs / 1000);
  }

  /** Call it whenever the WebSocket shows that it works. Returns speech to send again on it. */
  fallBack(now) {
    if (!this.carrying || !this.isStale(now)) return [];
    [this.carrying, this.#repeatAt] = [false, Infinity];
    this.#repeater.clear();
    if (now - this.#confirmedAt > FADE_S) return [];
    return joined(this.#log.filter(({ at, count }) => count > this.#confirmed && now - at < RESEND_S));
  }

  /** The latest speech, to send on the WebSocket before a message that ends its stream and might overtake it. */
  parting(now) {
    return joined(this.#log.filter(({ at }) => now - at < PARTING_S));
  }

  send(speech, now) {
    this.#depth = this.far.depth && this.plan([speech.bitrate]).depth;
    this.#spokeAt = now;
    this.#speechUntil = now + (speech.last ? 0 : 1.5 * (speech.frames.length * FRAME_S));
    this.#emit(this.#repeater.runs(OWN_STREAM, speech, this.#depth), now);
    keepRecent(this.#log, { at: now, count: this.#sequence, speech }, MAX_LOGGED);
    this.#awaitRepeat(now, speech.last ? 1 : 1.5);
  }

  /** Each stream and speech that is new. Throws a `RangeError`, and changes nothing, if the datagram is malformed. */
  receive(bytes, now) {
    const { sequence, clock, runs, feedback, paired } = parse(bytes, this.#layout);
    const step = this.loss.observe(sequence);
    this.heardAt = now;
    this.#capacity.observe(clock, bytes.length + this.#overhead, step, paired, now);
    if (step > 0) this.#clock = clock - 1000 * now;
    if (step > 0 && feedback) this.#take(feedback, now);
    if (step > 1 && this.loss.depth > this.#told.depth) this.#hurry(now + REORDER_S);
    if (paired && !this.#told.capacity) this.#hurry(now);
    return runs.flatMap((run) => this.#sieve.sift(run, now).map((speech) => [run.stream, speech]));
  }

  /** What is new in speech that came on the WebSocket. */
  sift(stream, speech, now) {
    return this.#sieve.sift({ ...speech, stream, repeats: speech.repaired ? speech.frames.length : 0 }, now);
  }

  /** A stream that comes from the far end has ended, and its number may be used again. */
  forget(stream) {
    this.#sieve.forget(stream);
  }

  /** The carrier has just opened, so an answer is asked for at once, however long the last was awaited. */
  probe(now) {
    if (!this.carrying) this.#askingSince = now;
    this.#urgentAt = now;
  }

  tick(now) {
    if (this.#askingSince === null && now >= this.#overdueAt) this.#askingSince = now;
    if (now >= this.#repeatAt) {
      this.#emit(this.#repeater.runs(OWN_STREAM, null, this.#depth), now);
      this.#awaitRepeat(now, 1);
    } else if (now >= this.#loneReportAt) {
      this.#emit([], now);
    }
    this.due = Math.min(this.#repeatAt, this.#loneReportAt, this.#askingSince === null ? this.#overdueAt : Infinity);
  }

  #take(feedback, now) {
    this.far = feedback;
    const count = this.#sequence + ahead(feedback.sequence + 1, this.#sequence);
    if (feedback.heard && this.#confirmed < count && count <= this.#sequence) {
      [this.#confirmed, this.#askingSince, this.carrying] = [count, null, true];
      this.roundTripMs = Math.max(ahead(Math.round(1000 * now), feedback.echo), 1);
      // A report that leaves out speech which had time to arrive confirms only the time before that speech.
      const leftOut = this.#log.find((sent) => sent.count > count)?.at ?? now;
      this.#confirmedAt = Math.min(now, leftOut + this.roundTripMs / 1000);
      keepRecent(this.#roundTrips, this.roundTripMs, ROUND_TRIPS);
      this.due = Math.min(this.due, this.#overdueAt);
    }
    if (feedback.asks) this.#hurry(now);
  }

  #hurry(moment) {
    this.#urgentAt = Math.min(this.#urgentAt, moment);
    this.due = Math.min(this.due, this.#loneReportAt);
  }

  get #overdueAt() {
    return this.#confirmedAt + REPORT_S + GRACE_S;
  }

  get #reportAt() {
    let waitS = REPORT_S;
    if (this.#askingSince !== null) {
      const askedS = this.#reportedAt - this.#askingSince;
      if (!this.carrying) waitS = Math.min(Math.max(askedS / 4, PROBE_S), MAX_PROBE_S);
      else waitS = Math.max(askedS < STALE_S ? ASK_S : PROBE_S, ASK_BYTES / (this.far.capacity || Infinity));
    }
    return Math.min(this.#reportedAt + waitS, this.#urgentAt);
  }

  /** While speech flows, a report waits to ride with it. */
  get #loneReportAt() {
    return Math.max(this.#reportAt, this.#speechUntil);
  }

  /** The last packets before a pause have none after them, so their repeats go alone. */
  #awaitRepeat(now, packets) {
    const frames = this.#repeater.longestOwed(this.#depth);
    this.#repeatAt = frames ? now + packets * (frames * FRAME_S) : Infinity;
    this.due = Math.min(this.due, this.#repeatAt);
  }

  #emit(runs, now) {
    const reporting = now >= this.#reportAt;
    const body = [...(reporting ? this.#report(now) : []), ...packRuns(runs, this.#layout)];
    if (!body.length || !this.#put(body, now) || !reporting || !this.#wantsPair(now)) return;
    this.#pairedAt = now;
    this.#pairs += this.#put(PAIR_CHUNK, now);
  }

  #wantsPair(now) {
    if (!this.sendsPairs || (this.#askingSince !== null && now - this.heardAt > PROBE_S)) return false;
    if (this.#pairs < FIRST_PAIRS || !this.far.capacity) return now - this.#pairedAt > FIRST_PAIR_S;
    return now - this.#pairedAt > PAIR_S && this.#spokeAt > this.#pairedAt;
  }

  #report(now) {
    const { newest, depth, share } = this.loss;
    this.#told = {
      asks: this.#askingSince !== null,
      heard: newest !== null,
      sequence: (newest ?? 0) % WRAP,
      echo: modulo(Math.round(1000 * now + this.#clock), WRAP),
      depth,
      loss: Math.ceil(1000 * share),
      capacity: this.#capacity.estimate((1000 * this.#overhead) / Math.min(...this.#roundTrips), now),
      figures: this.figures(),
    };
    [this.#reportedAt, this.#urgentAt] = [now, Infinity];
    const isOld = ({ at, count }) => now - at > (count <= this.#confirmed ? PARTING_S : RESEND_S);
    while (this.#log.length && isOld(this.#log[0])) this.#log.shift();
    return packFeedback(this.#told);
  }

  #put(body, now) {
    const sent = this.#transmit(packDatagram(this.#sequence, Math.round(1000 * now), body));
    this.#sequence += sent;
    return sent;
  }
}
