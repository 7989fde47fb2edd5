// Link profiles, and the choice between them by measured round trips, as in streaming/profiles.py.

import { keepRecent } from "./recent.js";

export const PROFILES = [
  { name: "fast", frames: 1, roundTripMs: 0 },
  { name: "mobile", frames: 2, roundTripMs: 60 },
  { name: "slow", frames: 4, roundTripMs: 150 },
  { name: "thin", frames: 10, roundTripMs: 400 },
];

const REMEMBERED_PINGS = 30;
const [QUEUE_MS, CALM_MS] = [250, 40];
const [PATIENCE, MAX_PATIENCE] = [15, 240];

export class ProfileChooser {
  profile = PROFILES.at(-1);
  #roundTrips = [];
  #forced = 0; // The fastest profile that queues have not ruled out.
  #queueMs = 0;
  #calm = 0;
  #patience = PATIENCE;

  /** Takes one ping's round trip. `busy` says that speech crossed the link since the last one. */
  observe(roundTripMs, busy) {
    keepRecent(this.#roundTrips, roundTripMs, REMEMBERED_PINGS);
    const best = Math.min(...this.#roundTrips);
    const before = this.#queueMs;
    this.#queueMs = roundTripMs - best;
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
    const suited = PROFILES.findLastIndex((profile) => best >= profile.roundTripMs);
    this.profile = PROFILES[Math.max(suited, this.#forced)];
    return this.profile;
  }
}
