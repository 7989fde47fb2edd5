const [IP_AND_TCP_BYTES, TLS_BYTES, WEBSOCKET_BYTES, MASK_BYTES] = [52, 22, 2, 4];
const WINDOW_MS = 4000;

/** One direction's bytes on the wire. A page cannot see them, so headers are calculated and bare ACKs left out. */
export class Traffic {
  bytes = 0;
  #overhead;
  #recent = [];

  constructor(secure, masked) {
    this.#overhead = IP_AND_TCP_BYTES + WEBSOCKET_BYTES + (secure ? TLS_BYTES : 0) + (masked ? MASK_BYTES : 0);
  }

  count(messageBytes, nowMs) {
    this.bytes += messageBytes + this.#overhead;
    this.#recent.push({ atMs: nowMs, bytes: messageBytes + this.#overhead });
    this.#forget(nowMs);
  }

  bitsPerSecond(nowMs) {
    this.#forget(nowMs);
    return (8000 * this.#recent.reduce((sum, { bytes }) => sum + bytes, 0)) / WINDOW_MS;
  }

  #forget(nowMs) {
    while (this.#recent[0]?.atMs <= nowMs - WINDOW_MS) this.#recent.shift();
  }
}
