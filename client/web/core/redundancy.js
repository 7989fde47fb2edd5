// Repeats of earlier packets, as in streaming/datagrams/redundancy.py. A caller sends one stream, and hears many.

import { keepRecent } from "./recent.js";
import { FRAME_NUMBERS, framesAhead, MAX_PACKET_FRAMES } from "./talkspurts.js";
import { MAX_DEPTH, MAX_RUN_FRAMES } from "./datagram.js";

const [WINDOW_FRAMES, FORGET_S] = [512, 30];

const continues = (earlier, later) =>
  !earlier.last &&
  earlier.bitrate === later.bitrate &&
  earlier.lead === later.lead &&
  framesAhead(later.first, earlier.first) === earlier.frames.length &&
  earlier.frames.length + later.frames.length <= MAX_RUN_FRAMES;

export class Repeater {
  #sent = [];

  /** What the next datagram holds: the speech of the `depth` before it, and this, which may be null. */
  runs(stream, speech, depth) {
    const runs = [];
    for (const packet of [...this.#owed(depth), speech].filter(Boolean)) {
      const [run, before] = [{ ...packet, stream, repeats: packet === speech ? 0 : packet.frames.length }, runs.at(-1)];
      if (before && continues(before, run)) {
        const frames = [...runs.pop().frames, ...run.frames];
        Object.assign(run, { first: before.first, frames, repeats: before.frames.length + run.repeats });
      }
      runs.push(run);
    }
    if (!depth) this.clear(); // What was not repeated in its time is stale by the next chance.
    keepRecent(this.#sent, speech, MAX_DEPTH);
    return runs;
  }

  /** The frames of the longest packet that has yet to be repeated, or 0. */
  longestOwed(depth) {
    return Math.max(0, ...this.#owed(depth).map((speech) => speech?.frames.length ?? 0));
  }

  clear() {
    this.#sent = [];
  }

  #owed(depth) {
    return depth ? this.#sent.slice(-depth) : [];
  }
}

/** Lets each frame of each stream through once, by whichever carrier it comes first. */
export class Sieve {
  // The number after the newest frame's, a bit for each frame before that, lowest first, and when it came.
  #streams = new Map();

  sift(run, now) {
    const count = run.frames.length;
    let [end, seen, heard] = this.#streams.get(run.stream) ?? [0, 0n, -Infinity];
    let step = framesAhead(run.first + count, end);
    if (now - heard > FORGET_S || step < count - WINDOW_FRAMES) [end, seen, step] = [run.first + count, 0n, 0];
    else if (step > 0) [end, seen, step] = [end + step, BigInt.asUintN(WINDOW_FRAMES, seen << BigInt(step)), 0];
    this.#streams.set(run.stream, [end, seen | (((1n << BigInt(count)) - 1n) << BigInt(-step)), now]);
    // Repeats are kept apart from the packet itself, and cut to a packet's greatest length.
    const partOf = (at) => {
      if ((seen >> BigInt(count - 1 - at - step)) & 1n) return null;
      return at < run.repeats ? Math.floor(at / MAX_PACKET_FRAMES) : -1;
    };
    const pieces = [];
    for (let [start, stop] = [0, 1]; start < count; stop++) {
      if (stop < count && partOf(stop) === partOf(start)) continue;
      if (partOf(start) !== null) pieces.push(piece(run, start, stop));
      start = stop;
    }
    return pieces;
  }

  /** Its number may now stand for a new stream. */
  forget(stream) {
    this.#streams.delete(stream);
  }
}

const piece = ({ first, bitrate, frames, repeats, lead, last }, start, stop) => ({
  first: (first + start) % FRAME_NUMBERS,
  bitrate,
  frames: frames.slice(start, stop),
  lead,
  last: last && stop === frames.length,
  repaired: start < repeats,
});
