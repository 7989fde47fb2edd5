// The connection to a room: joining, heartbeats, the choice of carrier, moving and rejoining, as in client/room.py.

import { socketUrl } from "../core/invite.js";
import { ProfileChooser, PROFILES } from "../core/profiles.js";
import { parse, serialise, VERSION } from "../core/protocol.js";
import { rejoinWaitS } from "../core/rejoin.js";
import { streamOf } from "../core/seats.js";
import { Traffic } from "../core/traffic.js";
import { Leg } from "./leg.js";
import { Session } from "./webtransport.js";

const [PING_MS, OVERDUE_MS, SILENT_MS] = [2000, 8000, 15_000];
const QUIET_PING_MS = 20_000; // While datagrams carry the speech and the reports, pings only keep the socket open.
const PING_AND_PONG_BYTES = 40;
const OPENING_MS = 30_000; // A TLS handshake alone takes 6 s at 9.6 kbit/s.
const [VANISHED, RESTART, BUSY] = [1006, 1012, 1013];
const [BAD_MESSAGE, TIMEOUT, REPLACED, OVER_LIMIT] = [4005, 4006, 4009, 4011];

/**
 * `owner` has `terms()` for each join, `figures()` for each report, `alone`, `receive(message)` and `fail(code, reason, seated)`.
 * `settings` has the caller's `bitrate` and `profile`, either of which may be "auto", and `muted`.
 */
export class Connection {
  /** The id in the server's log. */
  callId = null;
  /** Frames that were given to `sendVoice`, and those of them not sent, because the link was down or behind. */
  spoken = 0;
  unsent = 0;
  traffic;
  #state = "joining";
  #chooser = new ProfileChooser();
  #settings;
  #leg;
  #session = null;
  #ceiling = Infinity;
  #base;
  #room;
  #layout;
  #owner;
  #caller;
  #key;
  #rules;
  // Each is a socket and its watchdog. During a move there are both.
  #joined = null;
  #joining = null;
  #moving = false;
  #pingTimer = null;
  #retryTimer = null;
  #ping = { number: 0, sentAt: 0, padding: 0, awaited: false };
  #reported = [0, 0, 0, 0];
  #busy = false;
  #downSince = performance.now();
  #ended = false;

  constructor({ base, room, caller, key, rules }, layout, settings, owner) {
    [this.#base, this.#room, this.#key, this.#layout, this.#owner] = [base, room, key, layout, owner];
    [this.#caller, this.#rules] = [caller, rules];
    this.traffic = new Traffic(base.startsWith("https:"), navigator.userAgent.includes("Firefox/"));
    this.#settings = settings;
    this.#newLeg();
    this.#open();
  }

  /** "joining", "joined", "stalled" while the room is silent, or why it is trying again: "lost", "unreachable" or "busy". */
  get state() {
    if (this.#leg.healthy) return "joined";
    const silentMs = performance.now() - Math.max(this.#ping.sentAt, this.#joined?.heardAt ?? Infinity);
    return this.#ping.awaited && silentMs > OVERDUE_MS ? "stalled" : this.#state;
  }

  /** The `profile` and `bitrate` with which to send. The bit rate suits both this link and those of the listeners. */
  get plan() {
    const { bitrates } = this.#layout;
    let rates = bitrates.filter((rate, index) => rate <= this.#ceiling || !index);
    if (bitrates.includes(this.#settings.bitrate)) rates = [this.#settings.bitrate];
    return this.#leg.carrying ? this.#leg.path.plan(rates) : { profile: this.#socketProfile, bitrate: Math.max(...rates) };
  }

  /** `loss` is the recent share of datagrams lost each way, before repair. The WebSocket hides it. */
  get link() {
    const { carrying, path, malformed } = this.#leg;
    if (!carrying) return { carrier: "websocket", roundTripMs: this.#chooser.roundTripMs, loss: null, malformed };
    const loss = { sent: path.far.loss / 1000, received: path.loss.share };
    return { carrier: "webtransport", roundTripMs: path.roundTripMs, loss, malformed };
  }

  get #fixedProfile() {
    return PROFILES.find(({ name }) => name === this.#settings.profile);
  }

  get #socketProfile() {
    return this.#fixedProfile ?? this.#chooser.profile;
  }

  get #status() {
    return { profile: this.#socketProfile.name, muted: this.#settings.muted, auto: !this.#fixedProfile };
  }

  configure(settings) {
    this.#settings = settings;
    this.#leg.path.profile = this.#fixedProfile;
    this.#announce();
  }

  /** Stale speech is worth nothing, so none is left to pile up behind a link that has stopped. */
  sendVoice(speech) {
    const overdue = this.#ping.awaited && performance.now() - this.#ping.sentAt > OVERDUE_MS;
    this.spoken += speech.frames.length;
    this.#spoke();
    if (this.#leg.carrying) this.#leg.send(speech);
    else if (this.#joined && !overdue) this.#sendOnSocket([speech]);
    else this.unsent += speech.frames.length;
  }

  /** For a host. False if the socket is down: an order is not kept, since the room may be another by the time it is up. */
  order(action, session) {
    return this.#send(this.#joined, { type: "order", action, session }) > 0;
  }

  close() {
    this.#ended = true;
    clearTimeout(this.#retryTimer);
    this.#sendOnSocket(this.#leg.path.parting(performance.now() / 1000));
    for (const line of [this.#joined, this.#joining]) this.#leave(line);
    this.#leg.close();
  }

  #sendOnSocket(packets) {
    for (const speech of packets) this.#send(this.#joined, { type: "voice", seat: 0, ...speech });
    this.#busy ||= packets.length > 0;
  }

  #announce() {
    const [line, status] = [this.#joined, this.#status];
    if (!line || line.told === JSON.stringify(status)) return;
    line.told = JSON.stringify(status);
    this.#send(line, { type: "update", ...status });
  }

  /** Returns the message's size. */
  #send(line, message) {
    if (line?.socket.readyState !== WebSocket.OPEN) return 0;
    const bytes = serialise(message, this.#layout);
    this.traffic.message(bytes.length, false, performance.now(), message.type === "ping");
    line.socket.send(bytes);
    return bytes.length;
  }

  #newLeg() {
    this.#leg?.close();
    this.#leg = new Leg(this.#layout, this.traffic, {
      hear: (stream, speech) => this.#hear(stream, speech),
      changed: () => this.#schedulePing(),
      hasSocket: () => this.#joined !== null,
      report: () => this.#report(),
    });
    this.#leg.path.profile = this.#fixedProfile;
  }

  #open() {
    const socket = new WebSocket(socketUrl(this.#base, this.#room));
    const line = (this.#joining = { socket, watchdog: null, opened: false, told: null, streams: new Map() });
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.#join(line);
    socket.onmessage = ({ data }) => this.#receive(line, new Uint8Array(data));
    socket.onclose = ({ code, reason }) => this.#lose(line, code, reason);
    this.#watch(line, OPENING_MS);
  }

  #join(line) {
    const who = { room: this.#room, caller: this.#caller, key: this.#key, ...this.#owner.terms(), ...this.#status };
    const join = { type: "join", version: VERSION, ...who, datagrams: Session.supported ? ["webtransport"] : [] };
    if (this.#rules) join.rules = this.#rules;
    if (this.#leg.path.carrying) join.resume = this.#session;
    [line.opened, line.told, line.joinedAt] = [true, JSON.stringify(this.#status), performance.now()];
    this.traffic.socketOpened(line.joinedAt);
    line.joinBytes = this.#send(line, join);
    this.#watch(line, SILENT_MS);
  }

  #receive(line, bytes) {
    const now = (line.heardAt = performance.now());
    this.traffic.message(bytes.length, true, now);
    if (this.#ping.awaited) this.#watch(line, SILENT_MS);
    let message;
    try {
      message = parse(bytes, this.#layout);
    } catch (error) {
      return this.#lose(line, BAD_MESSAGE, error.message);
    }
    const { type, seat } = message;
    if (type === "caller") line.streams.set(seat, streamOf(message));
    const stream = line.streams.get(seat) ?? seat;
    if (type === "voice") {
      this.#busy = true;
      for (const speech of this.#leg.path.sift(stream, message, now / 1000)) this.#hear(stream, speech);
      return;
    }
    if (type === "joined" && line === this.#joining) {
      this.#enter(line, message, bytes.length);
    } else if (type === "left" || (type === "caller" && message.stream === undefined)) {
      this.#leg.path.forget(stream);
    } else if (type === "standing") {
      [this.#key, this.#rules] = [message.ticket, message.rules ?? this.#rules];
    } else if (type === "ceiling") {
      this.#ceiling = message.bitrate;
    } else if (type === "move" && line === this.#joined && !this.#moving) {
      this.#moving = true;
      this.#open();
    } else if (type === "pong" && message.number === this.#ping.number && this.#ping.awaited) {
      this.#takePong(now - this.#ping.sentAt);
    }
    this.#owner.receive(message);
  }

  /** Pongs may be far apart on a link that loses packets, so speech too is an occasion to open WebTransport. */
  #spoke() {
    this.#leg.spoke();
    if (this.#joined) this.#leg.openIfDue(this.#owner.alone);
  }

  #hear(stream, speech) {
    this.#spoke();
    this.#owner.receive({ type: "voice", stream, ...speech });
  }

  #enter(line, { call, ticket, session, resumed, datagrams }, size) {
    this.#leave(this.#joined);
    [this.#joined, this.#joining, this.#moving, this.#state] = [line, null, false, "joined"];
    [this.callId, this.#key, this.#session, this.#ceiling] = [call, ticket || this.#key, session, Infinity];
    if (!resumed) this.#newLeg();
    if (!resumed && datagrams) {
      const timed = [line.joinBytes + size - PING_AND_PONG_BYTES, performance.now() - line.joinedAt];
      this.#leg.accept(this.#base, datagrams, ...timed);
    }
    this.#sendPing();
    this.#announce();
  }

  #takePong(roundTripMs) {
    const { padding, clear } = this.#ping;
    this.#ping.awaited = false;
    clearTimeout(this.#joined.watchdog);
    // The queue behind a QUIC handshake says nothing of the link, and nor does padding that the chooser did not ask for.
    const tells = clear && !this.#leg.handshaking && padding === this.#chooser.padding;
    if (tells) this.#chooser.observe(roundTripMs, this.#busy);
    this.#busy = false;
    this.#sendOnSocket(this.#leg.ponged(padding, roundTripMs));
    this.#leg.openIfDue(this.#owner.alone);
    this.#announce();
    this.#schedulePing();
  }

  #schedulePing() {
    if (!this.#joined || this.#ping.awaited) return;
    const { healthy, carrying, handshaking } = this.#leg;
    const hurried = this.#chooser.hurried && !carrying && !handshaking;
    const waitMs = this.#ping.sentAt + (healthy ? QUIET_PING_MS : PING_MS) - performance.now();
    clearTimeout(this.#pingTimer);
    this.#pingTimer = setTimeout(() => this.#sendPing(), hurried ? 0 : waitMs);
  }

  #sendPing() {
    const [{ carrying, handshaking }, { roundTripMs }] = [this.#leg, this.#chooser];
    const padding = carrying || handshaking ? 0 : this.#chooser.padding || this.#leg.padding();
    const number = (this.#ping.number + 1) % 128; // One byte in msgpack.
    this.#ping = { number, sentAt: performance.now(), padding, awaited: true, clear: !carrying && !handshaking };
    const ping = { type: "ping", number };
    if (roundTripMs !== null && !carrying) ping.report = [Math.ceil(roundTripMs), ...this.#report()];
    if (padding) ping.padding = new Uint8Array(padding);
    this.#send(this.#joined, ping);
    this.#watch(this.#joined, SILENT_MS);
  }

  /** The buffer's delay, and counts of frames since the last report by either carrier. */
  #report() {
    const { bufferMs, played, trimmed, concealed, late, shed } = this.#owner.figures();
    const before = this.#reported;
    this.#reported = [played + trimmed, concealed, late, this.unsent + shed];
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
      if (code !== REPLACED || !this.#joining) this.#state = "lost";
      return;
    }
    if (code === OVER_LIMIT && this.callId === null) return this.#owner.fail(code, reason, false);
    if (!this.#joined) {
      if (![VANISHED, TIMEOUT].includes(code)) this.#leg.close(); // The room has let this caller go.
      const down = this.callId === null ? "unreachable" : "lost";
      this.#state = [BUSY, OVER_LIMIT].includes(code) ? "busy" : down;
    }
    this.#retry(!line.opened, code, reason, wasJoined);
  }

  /** While a move fails, the old socket carries the call, and no refusal ends it. */
  #retry(probeFirst, code = RESTART, reason = "", seated = false) {
    const downS = (performance.now() - this.#downSince) / 1000;
    const waitS = this.#joined ? rejoinWaitS(RESTART, 0, Math.random()) : rejoinWaitS(code, downS, Math.random());
    if (waitS === null) return this.#owner.fail(code, reason, seated);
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
