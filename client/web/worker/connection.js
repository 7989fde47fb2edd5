// The socket to a room: joining, heartbeats and rejoining, by the rules of docs/protocol.md.

import { randomId, socketUrl } from "../core/links.js";
import { parse, serialise, VERSION } from "../core/protocol.js";
import { Traffic } from "../core/traffic.js";

const [PING_MS, OVERDUE_MS, SILENT_MS] = [2000, 4000, 10_000];
const OPENING_MS = 30_000; // A TLS handshake alone takes 6 s at 9.6 kbit/s.
const [EAGER_MS, EAGER_WAIT_MS, PATIENT_WAIT_MS] = [30_000, 500, 4000];
const [BUSY, TIMEOUT, ROOM_CLOSED] = [1013, 4006, 4008];
const FINAL = { 4001: "outdated", 4002: "outdated", 4003: "token", 4007: "full", 4009: "replaced" };

const passes = (code) => (code >= 1001 && code <= BUSY) || code === TIMEOUT || code === ROOM_CLOSED;

/**
 * `owner` has `terms()` for each join, `receive(message)`, `measured(roundTripMs)` and `fail(kind, reason)`.
 * `state` is "joining", "joined", or why it is trying again: "lost", "unreachable", "busy" or "closed".
 */
export class Connection {
  state = "joining";
  /** Frames that were not sent, because the link was down or behind. */
  unsent = 0;
  #base;
  #room;
  #layout;
  #owner;
  #caller = randomId();
  #socket = null;
  #watchdog = null;
  #timer = null;
  #ping = { number: 0, sentAt: null };
  #downSince = performance.now();
  #ended = false;

  constructor(base, room, layout, owner) {
    [this.#base, this.#room, this.#layout, this.#owner] = [base, room, layout, owner];
    [this.sent, this.received] = [true, false].map((masked) => new Traffic(base.startsWith("https:"), masked));
    this.#open();
  }

  /** Stale speech is worth nothing, so none is left to pile up behind a link that has stopped. */
  sendVoice(speech) {
    const overdue = this.#ping.sentAt !== null && performance.now() - this.#ping.sentAt > OVERDUE_MS;
    if (this.state === "joined" && !overdue) this.send({ type: "voice", seat: 0, ...speech });
    else this.unsent += speech.frames.length;
  }

  send(message) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    const bytes = serialise(message, this.#layout);
    this.sent.count(bytes.length, performance.now());
    this.#socket.send(bytes);
  }

  close() {
    this.send({ type: "end" });
    this.#ended = true;
    this.#drop();
  }

  #open() {
    const socket = (this.#socket = new WebSocket(socketUrl(this.#base, this.#room)));
    let opened = false;
    socket.binaryType = "arraybuffer";
    socket.onopen = () => {
      opened = true;
      this.send({ type: "join", version: VERSION, room: this.#room, caller: this.#caller, ...this.#owner.terms() });
      this.#watch(SILENT_MS);
    };
    socket.onmessage = ({ data }) => this.#receive(new Uint8Array(data));
    socket.onclose = ({ code, reason }) => {
      if (passes(code)) this.#retry(code, !opened);
      else this.#fail(FINAL[code] ?? "refused", reason);
    };
    this.#watch(OPENING_MS);
  }

  #receive(bytes) {
    const now = performance.now();
    this.received.count(bytes.length, now);
    this.#watch(SILENT_MS);
    let message;
    try {
      message = parse(bytes, this.#layout);
    } catch (error) {
      return this.#fail("refused", error.message);
    }
    if (message.type === "joined") {
      this.state = "joined";
      this.#sendPing();
    }
    if (message.type !== "pong") return this.#owner.receive(message);
    if (message.number !== this.#ping.number || this.#ping.sentAt === null) return;
    const roundTripMs = now - this.#ping.sentAt;
    this.#ping.sentAt = null;
    this.#timer = setTimeout(() => this.#sendPing(), PING_MS - roundTripMs);
    this.#owner.measured(roundTripMs);
  }

  #sendPing() {
    this.#ping = { number: (this.#ping.number + 1) % 128, sentAt: performance.now() }; // One byte in msgpack.
    this.send({ type: "ping", number: this.#ping.number });
  }

  /** A browser may take minutes to notice a dead link. */
  #watch(patienceMs) {
    clearTimeout(this.#watchdog);
    this.#watchdog = setTimeout(() => this.#retry(TIMEOUT, false), patienceMs);
  }

  #retry(code, probeFirst) {
    this.#drop();
    if (this.state === "joined") this.#downSince = performance.now();
    const down = ["joined", "lost"].includes(this.state) ? "lost" : "unreachable";
    this.state = { [BUSY]: "busy", [ROOM_CLOSED]: "closed" }[code] ?? down;
    const eager = performance.now() - this.#downSince < EAGER_MS;
    const waitMs = (eager ? EAGER_WAIT_MS : PATIENT_WAIT_MS) * (0.5 + Math.random());
    this.#timer = setTimeout(() => (probeFirst ? this.#probe() : this.#open()), waitMs);
  }

  /**
   * Browsers hold each new socket back for longer after each failure, Firefox by up to a minute (RFC 6455, 7.2.3).
   * They do not do so with requests, so after one failure a request finds out when the server is back.
   */
  async #probe() {
    const options = { cache: "no-store", signal: AbortSignal.timeout(OPENING_MS) };
    const answer = await fetch(`${this.#base}healthz`, options).catch(() => null);
    if (this.#ended) return;
    if (answer && answer.status < 500) this.#open();
    else this.#retry(TIMEOUT, true);
  }

  #fail(kind, reason) {
    this.#drop();
    this.#owner.fail(kind, reason);
  }

  #drop() {
    clearTimeout(this.#watchdog);
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close(1000);
    this.#socket = null;
  }
}
