// A datagram's chunks, to bytes and back, as in streaming/datagrams/format.py.
//
// A run is { stream, first, bitrate, frames, repeats, lead, last }.

import { FRAME_NUMBERS, MAX_PACKET_FRAMES, modulo } from "./talkspurts.js";

export const [HEADER_BYTES, RUN_HEADER_BYTES] = [4, 5];
export const WRAP = 1 << 16;
export const MAX_DEPTH = 3;
export const MAX_RUN_FRAMES = MAX_PACKET_FRAMES * (MAX_DEPTH + 1);
export const NO_FEEDBACK = { asks: false, heard: false, sequence: 0, echo: 0, depth: 0, loss: 0, capacity: 0, figures: [] };
const MAX_BYTES = 1100;
const [REPORT, PAIR, SPEECH] = [0, 1, 8];
const [LEAD, LAST] = [0x8000, 0x4000];
const [ASKS, HEARD] = [1, 2];
const MAX_VARINT_BYTES = 4;

/** How far one 16-bit number lies past another, across the wrap. */
export const ahead = (number, of) => modulo(number - of + WRAP / 2, WRAP) - WRAP / 2;

const word = (value) => [modulo(value, WRAP) >> 8, modulo(value, 256)];
const varint = (value) => (value < 0x80 ? [value] : [(value & 0x7f) | 0x80, ...varint(value >> 7)]);

export const PAIR_CHUNK = [PAIR, 0];
export const packDatagram = (sequence, clock, body) => Uint8Array.from([...word(sequence), ...word(clock), ...body]);

export function packFeedback({ asks, heard, sequence, echo, depth, loss, capacity, figures }) {
  const body = [(ASKS * asks) | (HEARD * heard), sequence, echo, depth, loss, capacity, ...figures].flatMap(varint);
  return [REPORT, body.length, ...body];
}

/** A caller's one stream always fits one datagram. */
export function packRuns(runs, layout) {
  return runs.flatMap(({ stream, first, bitrate, frames, repeats, lead, last }) => {
    const rate = layout.bitrates.indexOf(bitrate);
    const place = (lead ? LEAD : 0) | (last ? LAST : 0) | (rate * FRAME_NUMBERS) | first % FRAME_NUMBERS;
    const header = [...varint(SPEECH + 2 * stream), ...word(place), repeats, frames.length - repeats];
    return [...header, ...layout.pack(frames, first, rate)];
  });
}

class Reader {
  #bytes;
  #at = 0;

  constructor(bytes) {
    this.#bytes = bytes;
  }

  get done() {
    return this.#at === this.#bytes.length;
  }

  take(count) {
    if (this.#at + count > this.#bytes.length) throw new RangeError("the datagram is cut");
    return this.#bytes.subarray(this.#at, (this.#at += count));
  }

  byte() {
    return this.take(1)[0];
  }

  word() {
    return (this.byte() << 8) | this.byte();
  }

  varint() {
    for (let [index, value] = [0, 0]; index < MAX_VARINT_BYTES; index++) {
      const byte = this.byte();
      value |= (byte & 0x7f) << (7 * index);
      if (byte < 0x80) return value;
    }
    throw new RangeError("a number is too long");
  }
}

function parseFeedback(reader) {
  const [flags, sequence, echo, depth, loss, capacity] = Array.from({ length: 6 }, () => reader.varint());
  const [asks, heard, figures] = [Boolean(flags & ASKS), Boolean(flags & HEARD), []];
  while (!reader.done) figures.push(reader.varint());
  return { asks, heard, sequence, echo, depth: Math.min(depth, MAX_DEPTH), loss: Math.min(loss, 1000), capacity, figures };
}

/** Throws a `RangeError` unless the whole of it is well formed. */
export function parse(bytes, layout) {
  if (bytes.length <= HEADER_BYTES || bytes.length > MAX_BYTES) throw new RangeError("the datagram has a wrong size");
  const reader = new Reader(bytes);
  const contents = { sequence: reader.word(), clock: reader.word(), runs: [], feedback: null, paired: false };
  let header = null;
  while (!reader.done) {
    const tag = reader.varint();
    if (tag < SPEECH) {
      const body = reader.take(reader.byte()); // A chunk of an unknown kind is passed over.
      if (tag === REPORT) contents.feedback = parseFeedback(new Reader(body));
      contents.paired ||= tag === PAIR;
      continue;
    }
    if (tag % 2 === 0) header = [reader.word(), reader.byte(), reader.byte()];
    const [place, repeats, fresh] = header ?? [0, 0, 0];
    const [rate, first, count] = [Math.floor((place % LAST) / FRAME_NUMBERS), place % FRAME_NUMBERS, repeats + fresh];
    const bitrate = layout.bitrates[rate];
    if (!bitrate || !count || count > MAX_RUN_FRAMES || fresh > MAX_PACKET_FRAMES) throw new RangeError("a run is wrong");
    const frames = layout.unpack(reader.take(layout.size(count, first, rate)), first, rate);
    const [lead, last] = [Boolean(place & LEAD), Boolean(place & LAST)];
    contents.runs.push({ stream: (tag - SPEECH) >> 1, first, bitrate, frames, repeats, lead, last });
  }
  return contents;
}
