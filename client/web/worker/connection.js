// The socket to a room: joining, heartbeats, moving and rejoining, by the rules of docs/reference/protocol.md.

import { randomId, socketUrl } from "../core/invite.js";
import { ProfileChooser } from "../core/profiles.js";
import { parse, serialise, VERSION } from "../core/protocol.js";
import { rejoinWaitS } from "../core/rejoin.js";
import { Traffic } from "../core/traffic.js";

const [PING_MS, OVERDUE_MS, SILENT_MS] = [2000, 4000, 10_000];
const OPENING_MS = 30_000; // A TLS handshake alone takes 6 s at 9.6 kbit/s.
const [RESTART, BUSY, BAD_MESSAGE, TIMEOUT, REPLACED, OVER_LIMIT] = [1012, 1013, 4005, 4006, 4009, 4011];
const FAULTS = { 4001: "outdated", 4002: "outdated", 4003: "token", 4007: "full", 4009: "replaced", 4010: "expired" };

/**
 * `owner` has `terms()` for each join, `figures()` for each ping, `receive(message)` and `fail(kind, reason)`.
 * `state` is "joining", "joined", or why it is trying again: "lost", "unreachable" or "busy".
 */
export class Connection {
  state = "joining";
  /** The id in the server's log. */
  callId = null;
  chooser = new ProfileChooser();
  /** Frames that were not sent, because the link was down or behind. */
  unsent = 0;
  #base;
  #room;
  #layout;
  #owner;
  #caller = randomId();
  #key;
  // Each is a socket and its watchdog. During a move there are both.
  #joined = null;
  #joining = null;
  #moving = false;
  #pingTimer = null;
  #retryTimer = null;
  #ping = { number: 0, sentAt: null };
  #reported = [0, 0, 0, 0];
  #busy = false;
  #downSince = performance.now();
  #ended = false;

  constructor({ base, room, key }, layout, owner) {
    [this.#base, this.#room, this.#key, this.#layout, this.#owner] = [base, room, key, layout, owner];
    [this.sent, this.received] = [true, false].map((masked) => new Traffic(base.startsWith("https:"), masked));
    this.#open();
  }

  /** Stale speech is worth nothing, so none is left to pile up behind a link that has stopped. */
  sendVoice(speech) {
    const overdue = this.#ping.sentAt !== null && performance.now() - this.#ping.sentAt > OVERDUE_MS;
    this.#busy = true;
    if (this.#joined && !overdue) this.#send(this.#joined, { type: "voice", seat: 0, ...speech });
    else this.unsent += speech.frames.length;
  }

  update(status) {
    for (const line of [this.#joined, this.#joining]) this.#send(line, { type: "update", ...status });
  }

  close() {
    this.#ended = true;
    clearTimeout(this.#retryTimer);
    for (const line of [this.#joined, this.#joining]) this.#leave(line);
  }

  #send(line, message) {
    if (line?.socket.readyState !== WebSocket.OPEN) return;
    const bytes = serialise(message, this.#layout);
    this.sent.count(bytes.length, performance.now());
    line.socket.send(bytes);
  }

  #open() {
    const socket = new WebSocket(socketUrl(this.#base, this.#room));
    const line = (this.#joining = { socket, watchdog: null, opened: false });
    socket.binaryType = "arraybuffer";
    socket.onopen = () => {
      line.opened = true;
      const who = { room: this.#room, caller: this.#caller, key: this.#key };
      this.#send(line, { type: "join", version: VERSION, ...who, ...this.#owner.terms() });
      this.#watch(line, SILENT_MS);
    };
    socket.onmessage = ({ data }) => this.#receive(line, new Uint8Array(data));
    socket.onclose = ({ code, reason }) => this.#lose(line, code, reason);
    this.#watch(line, OPENING_MS);
  }

  #receive(line, bytes) {
    const now = performance.now();
    this.received.count(bytes.length, now);
    this.#watch(line, SILENT_MS);
    let message;
    try {
      message = parse(bytes, this.#layout);
    } catch (error) {
      return this.#lose(line, BAD_MESSAGE, error.message);
    }
    if (message.type === "joined" && line === this.#joining) {
      this.#leave(this.#joined);
      [this.#joined, this.#joining, this.#moving, this.state] = [line, null, false, "joined"];
      [this.callId, this.#key] = [message.call, message.ticket || this.#key];
      this.#sendPing();
    } else if (message.type === "move" && line === this.#joined && !this.#moving) {
      this.#moving = true;
      this.#open();
    } else if (message.type === "pong" && message.number === this.#ping.number && this.#ping.sentAt !== null) {
      const roundTripMs = now - this.#ping.sentAt;
      this.chooser.observe(roundTripMs, this.#busy);
      [this.#ping.sentAt, this.#busy] = [null, false];
      this.#pingTimer = setTimeout(() => this.#sendPing(), this.chooser.hurried ? 0 : PING_MS - roundTripMs);
    }
    this.#busy ||= message.type === "voice";
    this.#owner.receive(message);
  }

  #sendPing() {
    const { roundTripMs, padding } = this.chooser;
    this.#ping = { number: (this.#ping.number + 1) % 128, sentAt: performance.now() }; // One byte in msgpack.
    const ping = { type: "ping", number: this.#ping.number };
    if (roundTripMs !== null) ping.report = [Math.ceil(roundTripMs), ...this.#report()];
    if (padding) ping.padding = new Uint8Array(padding);
    this.#send(this.#joined, ping);
  }

  #report() {
    const { bufferMs, played, concealed, late, shed } = this.#owner.figures();
    const before = this.#reported;
    this.#reported = [played, concealed, late, this.unsent + shed];
    return [bufferMs, ...this.#reported.map((count, index) => count - before[index])];
  }

  /** A browser may take minutes to notice a dead link. */
  #watch(line, patienceMs) {
    clearTimeout(line.watchdog);
    line.watchdog = setTimeout(() => this.#lose(line, TIMEOUT), patienceMs);
  }

  #lose(line, code, reason) {
    const wasJoined = line === this.#joined;
    this.#drop(line);
    if (wasJoined) this.#downSince = performance.now();
    if (wasJoined && this.#moving) {
      // Its successor is on the way, and may be what replaced it.
      if (code !== REPLACED || !this.#joining) this.state = "lost";
      return;
    }
    if (code === OVER_LIMIT && this.callId === null) return this.#owner.fail("refused", reason);
    if (!this.#joined) {
      const down = this.callId === null ? "unreachable" : "lost";
      this.state = [BUSY, OVER_LIMIT].includes(code) ? "busy" : down;
    }
    this.#retry(!line.opened, code, reason);
  }

  /** While a move fails, the old socket carries the call, and no refusal ends it. */
  #retry(probeFirst, code = RESTART, reason = "") {
    const downS = (performance.now() - this.#downSince) / 1000;
    const waitS = this.#joined ? rejoinWaitS(RESTART, 0, Math.random()) : rejoinWaitS(code, downS, Math.random());
    if (waitS === null) return this.#owner.fail(FAULTS[code] ?? "refused", reason);
    this.#retryTimer = setTimeout(() => (probeFirst ? this.#probe() : this.#open()), 1000 * waitS);
  }

  /**
   * Browsers hold each new socket back for longer after each failure, Firefox by up to a minute (RFC 6455, 7.2.3).
   * They do not do so with requests, so after one failure a request finds out when the server is back.
   */
  async #probe() {
    const options = { cache: "no-store", signal: AbortSignal.timeout(OPENING_MS) };
    const answer = await fetch(`${this.#base}readyz?for=calls`, options).catch(() => null);
    if (this.#ended) return;
    if (answer && answer.status < 500) this.#open();
    else this.#retry(true);
  }

  #leave(line) {
    this.#send(line, { type: "end" });
    if (line) this.#drop(line);
  }

  #drop(line) {
    clearTimeout(line.watchdog);
    line.socket.onopen = line.socket.onmessage = line.socket.onclose = null;
    line.socket.close(1000);
    if (line === this.#joining) {
      this.#joining = null;
    } else {
      this.#joined = null;
      clearTimeout(this.#pingTimer);
    }
  }
}
