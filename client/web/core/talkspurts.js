// Runs of a talker's frames, and their gathering into packets, as in streaming/call/talkspurts.py.
//
// A run is { first, bitrate, frames, lead, last }. docs/reference/protocol.md explains the two flags.

export const BLOCK_FRAMES = 4;
export const FRAME_NUMBERS = 4096;
export const MAX_PACKET_FRAMES = 25;

/** Never negative, unlike `%`. */
export const modulo = (value, size) => ((value % size) + size) % size;

/** How far a frame's number is beyond the expected one, given that numbers wrap. */
export const framesAhead = (number, expected) =>
  modulo(number - expected + FRAME_NUMBERS / 2, FRAME_NUMBERS) - FRAME_NUMBERS / 2;

/** The two as one packet, or null if they cannot be. */
export function join(earlier, later) {
  const frames = [...earlier.frames, ...later.frames];
  const continues = framesAhead(later.first, earlier.first) === earlier.frames.length && !earlier.last;
  if (!continues || earlier.bitrate !== later.bitrate || frames.length > MAX_PACKET_FRAMES) return null;
  return { ...later, first: earlier.first, frames };
}

/** Holds frames until they fill a packet. */
export class Packer {
  #held = null;

  /** The packets that are now complete: those of `size` frames or more, and any that cannot grow. */
  push(speech, size) {
    const [packets, held] = [[], this.#held];
    const both = held && join(held, speech);
    if (both) speech = both;
    else if (held) packets.push(held);
    this.#held = null;
    if (speech.last || speech.frames.length >= size) packets.push(speech);
    else this.#held = speech;
    return packets;
  }

  /** Whatever is held, as the end of its talkspurt. */
  flush() {
    const held = this.#held;
    this.#held = null;
    return held ? [{ ...held, last: true }] : [];
  }
}
