// A call's bytes as they are billed. A page cannot see its packets, so their headers, their acknowledgements and the
// handshakes are calculated, from what captures of Chromium and Firefox show over IPv4. Resending by TCP is left out.

const WINDOW_MS = 4000;
const [SENT, RECEIVED] = [0, 1];
const [TCP_BYTES, TLS_BYTES, WEBSOCKET_BYTES, MASK_BYTES] = [52, 22, 2, 4];
const TCP_ACK_MS = 40;
const SOCKET_OPENING = { plain: [850, 400], secure: [3000, 2500] };
export const [QUIC_BYTES, QUIC_ACK_BYTES] = [52, 56];
const RIDING_ACK_BYTES = 6;
const [QUIC_ACK_MS, DELAYED_ACK_MS] = [25, 500];
const [HELLO_BYTES, HELLO_REPEATS_MS, QUIC_OPENING] = [1280, [300, 900, 2100, 4500], [600, 2000]];

class Meter {
  bytes = 0;
  #recent = [];

  count(bytes, nowMs) {
    this.bytes += bytes;
    this.#recent.push({ atMs: nowMs, bytes });
    this.#forget(nowMs);
  }

  read(nowMs) {
    this.#forget(nowMs);
    const recent = this.#recent.reduce((sum, { bytes }) => sum + bytes, 0);
    return { bytes: this.bytes, bitsPerSecond: (8000 * recent) / WINDOW_MS };
  }

  #forget(nowMs) {
    while (this.#recent[0]?.atMs <= nowMs - WINDOW_MS) this.#recent.shift();
  }
}

/** One end's acknowledgements. Each waits a while for a packet to ride on, and then goes alone. */
class Acks {
  #dueMs = Infinity;
  #terms;

  constructor(meter, delayMs, aloneBytes, ridingBytes) {
    this.#terms = { meter, delayMs, aloneBytes, ridingBytes };
  }

  owe(nowMs) {
    this.settle(nowMs);
    this.#dueMs = Math.min(this.#dueMs, nowMs + this.#terms.delayMs);
  }

  /** `riding` says that this end sends a packet now. */
  settle(nowMs, riding = false) {
    const { meter, aloneBytes, ridingBytes } = this.#terms;
    if (this.#dueMs === Infinity || (nowMs < this.#dueMs && !riding)) return;
    meter.count(nowMs < this.#dueMs ? ridingBytes : aloneBytes, nowMs);
    this.#dueMs = Infinity;
  }
}

export class Traffic {
  #meters = [new Meter(), new Meter()];
  #secure;
  #firefox;
  #tcp;
  #quic;

  constructor(secure, firefox) {
    [this.#secure, this.#firefox] = [secure, firefox];
    this.#tcp = this.#meters.map((meter) => new Acks(meter, TCP_ACK_MS, TCP_BYTES, 0));
    const delaysMs = [this.delaysAcks ? DELAYED_ACK_MS : QUIC_ACK_MS, DELAYED_ACK_MS];
    this.#quic = this.#meters.map((meter, way) => new Acks(meter, delaysMs[way], QUIC_ACK_BYTES, RIDING_ACK_BYTES));
  }

  /** Whether this browser lets QUIC's acknowledgements wait for speech to ride on, as the server does and asks. */
  get delaysAcks() {
    return this.#firefox;
  }

  read(nowMs) {
    for (const acks of [...this.#tcp, ...this.#quic]) acks.settle(nowMs);
    return { sent: this.#meters[SENT].read(nowMs), received: this.#meters[RECEIVED].read(nowMs) };
  }

  socketOpened(nowMs) {
    SOCKET_OPENING[this.#secure ? "secure" : "plain"].forEach((bytes, way) => this.#meters[way].count(bytes, nowMs));
  }

  /** One that is `answered` at once needs no acknowledgement of its own. */
  message(size, received, nowMs, answered = false) {
    const headers = TCP_BYTES + WEBSOCKET_BYTES + (this.#secure ? TLS_BYTES : 0) + (received ? 0 : MASK_BYTES);
    this.#packet(this.#tcp, size + headers, Number(received), nowMs, answered);
  }

  /** A browser's hello is two packets. It repeats one of them, or Firefox both, until the server's first answer. */
  quicHandshake(tookMs, opened, nowMs) {
    const repeats = HELLO_REPEATS_MS.filter((atMs) => atMs < (opened ? tookMs / 4 : tookMs)).length;
    this.#meters[SENT].count(HELLO_BYTES * (2 + (this.#firefox ? 2 * repeats + opened : repeats)), nowMs);
    if (opened) QUIC_OPENING.forEach((bytes, way) => this.#meters[way].count(bytes, nowMs));
  }

  datagram(size, received, nowMs) {
    this.#packet(this.#quic, size + QUIC_BYTES, Number(received), nowMs, false);
  }

  #packet(acks, bytes, way, nowMs, answered) {
    this.#meters[way].count(bytes, nowMs);
    acks[way].settle(nowMs, true);
    if (!answered) acks[1 - way].owe(nowMs);
  }
}
