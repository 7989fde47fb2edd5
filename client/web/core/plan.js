// The packet length, bit rate and redundancy that suit a link, as in streaming/datagrams/plan.py.

import { PROFILES } from "./profiles.js";
import { HEADER_BYTES, RUN_HEADER_BYTES } from "./datagram.js";

export const FRAME_S = 0.04;
const SHARES = { 1: 0.4, 2: 0.4, 4: 0.75, 10: 0.95 };

/** IP bytes a second, while the caller talks. */
const cost = (overhead, frames, bitrate, depth) =>
  (overhead + HEADER_BYTES + RUN_HEADER_BYTES) / (frames * FRAME_S) + ((1 + depth) * bitrate) / 8;

/** As the link fills, packets grow longer, then the bit rate falls, and last the redundancy. A given `profile` stays. */
export function choose({ roundTripMs, capacity, depth, overhead }, bitrates, profile) {
  const suited = PROFILES.slice(1, -1).filter((other) => roundTripMs >= other.roundTripMs).length;
  const profiles = profile ? [profile] : PROFILES.slice(capacity || !suited ? suited : -1);
  for (let repeats = depth; repeats >= 0; repeats--) {
    for (const bitrate of [...bitrates].sort((a, b) => b - a)) {
      for (const candidate of profiles) {
        const share = SHARES[(candidate === profiles.at(-1) ? PROFILES.at(-1) : candidate).frames];
        if (!capacity || cost(overhead, candidate.frames, bitrate, repeats) <= share * capacity) {
          return { profile: candidate, bitrate, depth: repeats };
        }
      }
    }
  }
  return { profile: profiles.at(-1), bitrate: Math.min(...bitrates), depth: 0 };
}
