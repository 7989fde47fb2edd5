// When to open WebTransport. Its handshake takes up to 9 kB of the uplink, which is 8 s at 9.6 kbit/s, and a page cannot
// slow it down. Speech on the WebSocket waits behind it.

const LEAST_BITRATE = 6500;
const MOST_ROUND_TRIP_MS = 2000; // Beyond this, or below that, browsers give the handshake up.
const NEAR_MS = 250; // A ping and its answer alone take longer than this on a link that is too thin.
const [WIDE_BITRATE, WIDE_MS] = [100_000, 15];
const QUICK_JOIN_MS = 2200; // At 2.4 kbit/s a join and its answer take longer, however near the room.
const PADDING_BYTES = 300;
const [FIRST_WORDS_MS, LULL_MS, PATIENCE_MS] = [5000, 1500, 10_000];
const STALL_MS = 1500; // A ping this late shows that TCP is holding speech up already.
const [FIRST_WAIT_MS, MOST_WAIT_MS] = [4000, 600_000];

const backOff = (count) => Math.min(FIRST_WAIT_MS * 3 ** count, MOST_WAIT_MS);

export class Opening {
  #bestMs = Infinity;
  #padded = [];
  #padAt = 0;
  #pads = 0;
  #failures = 0;
  #stalled = false;
  #firstPongBy;
  #from;
  #spokeAt = -Infinity;

  /** The join and its answer, of `bytes` more than a ping and its own, took `tookMs`. */
  constructor(bytes, tookMs, nowMs) {
    this.#padded.push({ bytes, tookMs });
    this.#from = nowMs + FIRST_WORDS_MS;
    this.#firstPongBy = nowMs + tookMs + STALL_MS;
  }

  /** A loss makes a link seem thinner than it is, so the best timing counts. */
  get #bitrate() {
    return Math.max(...this.#padded.map(({ bytes, tookMs }) => (8000 * bytes) / Math.max(tookMs - this.#bestMs, 1)));
  }

  get #suits() {
    if (this.#stalled && this.#padded[0].tookMs < QUICK_JOIN_MS) return true; // No better timing is likely to come.
    return this.#bestMs < NEAR_MS || (this.#bestMs < MOST_ROUND_TRIP_MS && this.#bitrate >= LEAST_BITRATE);
  }

  /** The bytes to add to a ping, to time a link again that seemed too thin. */
  padding(nowMs) {
    return this.#bestMs < MOST_ROUND_TRIP_MS && !this.#suits && nowMs >= this.#padAt ? PADDING_BYTES : 0;
  }

  pinged(padding, tookMs, nowMs) {
    this.#stalled ||= !padding && tookMs > Math.min(this.#bestMs, this.#padded[0].tookMs) + STALL_MS;
    if (!padding) return void (this.#bestMs = Math.min(this.#bestMs, tookMs));
    this.#padded = [this.#padded[0], { bytes: padding, tookMs: Math.min(tookMs, this.#padded[1]?.tookMs ?? Infinity) }];
    this.#padAt = nowMs + backOff(this.#pads++);
  }

  /** Speech has crossed the link, either way. */
  spoke(nowMs) {
    this.#spokeAt = nowMs;
  }

  /** The handshake failed, or its session has ended. One that `served` a good while shows that UDP gets through. */
  closed(served, nowMs) {
    this.#failures = served ? 0 : this.#failures + 1;
    this.#from = nowMs + (served ? 0 : backOff(this.#failures - 1));
  }

  isDue(alone, nowMs) {
    this.#stalled ||= this.#bestMs === Infinity && nowMs > this.#firstPongBy;
    if (!this.#suits || (this.#failures && nowMs < this.#from)) return false;
    if (alone || this.#stalled) return true;
    // A first ping that was held up makes the link seem wide too, so only a near one is believed.
    if (this.#bestMs < WIDE_MS || (this.#bestMs < NEAR_MS && this.#bitrate >= WIDE_BITRATE)) return true;
    return nowMs >= this.#from && (nowMs - this.#spokeAt >= LULL_MS || nowMs - this.#from >= PATIENCE_MS);
  }
}
