// A room's messages to and from bytes. docs/reference/protocol.md describes them.

import { decode } from "../vendor/msgpack/decode.mjs";
import { encode } from "../vendor/msgpack/encode.mjs";
import { FRAME_NUMBERS } from "./talkspurts.js";

export const VERSION = 1;
const [VOICE, LEAD, LAST, SEAT, CONTROL] = [0x60, 0x10, 0x08, 0x07, 0x80];
const HEADER_BYTES = 3;

/** A message is a control map, or a run of frames with the type "voice" and a seat. */
export function serialise(message, layout) {
  if (message.type !== "voice") return encode(message);
  const { seat, first, bitrate, frames, lead, last } = message;
  const rate = layout.bitrates.indexOf(bitrate);
  const header = rate * FRAME_NUMBERS + (first % FRAME_NUMBERS);
  const flags = VOICE | (lead ? LEAD : 0) | (last ? LAST : 0) | seat;
  return Uint8Array.of(flags, header >> 8, header & 0xff, ...layout.pack(frames, first, rate));
}

export function parse(bytes, layout) {
  const [flags, high, low] = bytes;
  if (flags >= CONTROL) return decode(bytes);
  if (flags < VOICE || bytes.length <= HEADER_BYTES) throw new RangeError("the server sent an unknown kind of message");
  const header = (high << 8) | low;
  const [rate, first] = [Math.floor(header / FRAME_NUMBERS), header % FRAME_NUMBERS];
  const frames = layout.unpack(bytes.subarray(HEADER_BYTES), first, rate);
  const [lead, last] = [LEAD, LAST].map((flag) => Boolean(flags & flag));
  return { type: "voice", seat: flags & SEAT, first, bitrate: layout.bitrates[rate], frames, lead, last };
}
