// Link profiles, and the choice between them by measured round trips, as in streaming/call/profiles.py.

import { keepRecent } from "./recent.js";

export const PROFILES = [
  { name: "fast", frames: 1, roundTripMs: 0, leastBitrate: 42_000 },
  { name: "mobile", frames: 2, roundTripMs: 60, leastBitrate: 22_000 },
  { name: "slow", frames: 4, roundTripMs: 150, leastBitrate: 13_000 },
  { name: "thin", frames: 10, roundTripMs: 400, leastBitrate: 0 },
];

const REMEMBERED_PINGS = 30;
const [QUEUE_MS, CALM_MS] = [250, 40];
const [PATIENCE, MAX_PATIENCE] = [15, 240];
const [PADDING_BYTES, PADDED_EVERY] = [300, 15];

export class ProfileChooser {
  profile = PROFILES.at(-1);
  /** Of the last ping without padding. */
  roundTripMs = null;
  /** The bytes to add to the next ping. */
  padding = 0;
  /** Whether the next ping should leave at once. */
  hurried = false;
  #roundTrips = [];
  #paddedTrips = [];
  #untilPadded = 0;
  #forced = 0; // The fastest profile that queues have not ruled out.
  #queueMs = 0;
  #calm = 0;
  #patience = PATIENCE;

  /** Takes one ping's round trip. `busy` says that speech crossed the link since the last one. */
  observe(roundTripMs, busy) {
    this.hurried = this.padding > 0 && !this.#paddedTrips.length;
    if (this.padding) {
      keepRecent(this.#paddedTrips, roundTripMs, 2);
      this.#untilPadded = this.#paddedTrips.length > 1 ? PADDED_EVERY : 1;
    } else {
      keepRecent(this.#roundTrips, roundTripMs, REMEMBERED_PINGS);
      this.roundTripMs = roundTripMs;
      this.#untilPadded--;
      this.#followQueue(roundTripMs - Math.min(...this.#roundTrips), busy);
    }
    const best = Math.min(...this.#roundTrips);
    let suited = PROFILES.findLastIndex((profile) => best >= profile.roundTripMs);
    const inDoubt = suited > 0 && suited < PROFILES.length - 1;
    this.padding = inDoubt && this.#untilPadded <= 0 ? PADDING_BYTES : 0;
    this.hurried ||= inDoubt && !this.#paddedTrips.length;
    if (inDoubt) {
      const bitrate = (8000 * PADDING_BYTES) / Math.max(Math.min(...this.#paddedTrips) - best, 1);
      suited = Math.max(suited, PROFILES.filter((profile) => bitrate < profile.leastBitrate).length);
    }
    this.profile = PROFILES[Math.max(suited, this.#forced)];
    return this.profile;
  }

  #followQueue(queueMs, busy) {
    const before = this.#queueMs;
    this.#queueMs = queueMs;
    if (this.#queueMs > QUEUE_MS) {
      this.#calm = 0;
      if (before > QUEUE_MS && this.#queueMs > 0.8 * before) {
        this.#forced = Math.min(PROFILES.indexOf(this.profile) + 1, PROFILES.length - 1);
      }
    } else if (this.#queueMs > CALM_MS) {
      this.#calm = Math.max(this.#calm - 3, 0);
    } else if (busy && this.#forced && ++this.#calm >= this.#patience) {
      this.#forced--;
      this.#calm = 0;
      this.#patience = Math.min(2 * this.#patience, MAX_PATIENCE);
    }
  }
}
