// A caller's datagrams for one stay in a room: a `Path` on timers, over as many WebTransport sessions as it takes.

import { Opening } from "../core/opening.js";
import { Path } from "../core/path.js";
import { QUIC_ACK_BYTES, QUIC_BYTES } from "../core/traffic.js";
import { Session } from "./webtransport.js";

const DEAF_S = 8; // A session this silent at two pongs running is dead, as after a change of address.
const SERVED_MS = 20_000;
const [FADE_S, REOPEN_MS] = [90, 1000]; // The room keeps the seat for as long.
const FIGURE_WRAP = 1 << 14;

const seconds = () => performance.now() / 1000;

/** `owner` has `hear(stream, speech)`, `report()`, `hasSocket()`, and `changed()` for each change of `healthy`. */
export class Leg {
  path;
  /** Datagrams that made no sense. */
  malformed = 0;
  #traffic;
  #owner;
  #offered = null;
  #opening = null;
  #session = null;
  #openedAt = 0;
  #startedAt = 0;
  #deaf = false;
  #wasHealthy = false;
  #counts = [0, 0, 0, 0];
  #timer = null;
  #timerAt = Infinity;
  #reopening = null;

  constructor(layout, traffic, owner) {
    [this.#traffic, this.#owner] = [traffic, owner];
    this.path = new Path(layout, (bytes) => this.#transmit(bytes), QUIC_BYTES);
    this.path.figures = () => this.#figures();
    this.path.ackBytes = traffic.delaysAcks ? 0 : QUIC_ACK_BYTES;
    this.path.sendsPairs = navigator.userAgent.includes("Chrome/"); // Firefox may hold the second for half a second.
  }

  get carrying() {
    return this.path.carrying && Boolean(this.#session?.open);
  }

  get healthy() {
    return this.carrying && !this.path.isStale(seconds());
  }

  /** Whether a handshake may be filling the link. */
  get handshaking() {
    return this.#session?.open === false;
  }

  /** Takes the room's offer, with the size and the time of the exchange that brought it. */
  accept(base, offer, bytes, tookMs) {
    [this.#offered, this.#opening] = [[base, offer], new Opening(bytes, tookMs, performance.now())];
  }

  padding() {
    return this.#session ? 0 : (this.#opening?.padding(performance.now()) ?? 0);
  }

  spoke() {
    this.#opening?.spoke(performance.now());
  }

  send(speech) {
    this.path.send(speech, seconds());
    this.#arm();
  }

  /** The WebSocket has answered a ping, so it works. Returns speech to send again on it. */
  ponged(padding, tookMs) {
    const [now, wasDeaf] = [performance.now(), this.#deaf];
    this.#deaf = this.#session?.open && now / 1000 - Math.max(this.path.heardAt, this.#openedAt / 1000) > DEAF_S;
    if (this.#deaf && wasDeaf) this.#closed();
    this.#opening?.pinged(padding, tookMs, now);
    return this.path.fallBack(now / 1000);
  }

  /** Call it often while the WebSocket is up. */
  openIfDue(alone) {
    if (!this.#session && this.#opening?.isDue(alone, performance.now())) this.#open();
  }

  close() {
    clearTimeout(this.#timer);
    clearTimeout(this.#reopening);
    this.#session?.close();
    [this.#session, this.#opening, this.path.carrying] = [null, null, false];
  }

  /** Counts run from the stay's start, so that a lost report loses none. On the WebSocket, pings have the news. */
  #figures() {
    const [bufferMs, ...news] = this.carrying ? this.#owner.report() : [0];
    this.#counts = this.#counts.map((count, index) => (count + (news[index] ?? 0)) % FIGURE_WRAP);
    const figures = [bufferMs, ...this.#counts];
    return figures.slice(0, figures.findLastIndex(Boolean) + 1);
  }

  #open() {
    clearTimeout(this.#reopening);
    this.#startedAt = performance.now();
    const [opened, receive, closed] = [this.#opened, this.#receive, this.#closed].map((method) => method.bind(this));
    this.#session = new Session(...this.#offered, { opened, receive, closed });
  }

  #opened() {
    this.#openedAt = performance.now();
    this.#traffic.quicHandshake(this.#openedAt - this.#startedAt, true, this.#openedAt);
    this.path.probe(seconds());
    this.#tick();
  }

  #closed() {
    const [now, opened] = [performance.now(), this.#openedAt > this.#startedAt];
    if (!opened) this.#traffic.quicHandshake(now - this.#startedAt, false, now);
    this.#session.close();
    this.#session = null;
    // At a fade's end, a new session is up long before the browser has given up on one socket and opened another.
    const fading = this.path.carrying && !this.#owner.hasSocket() && now / 1000 - this.path.heardAt < FADE_S;
    if (fading) this.#reopening = setTimeout(() => this.#open(), REOPEN_MS);
    const served = opened && this.path.heardAt > this.#openedAt / 1000 && now - this.#openedAt > SERVED_MS;
    this.#opening.closed(served || fading, now);
    this.#notice();
  }

  #transmit(bytes) {
    if (!this.#session?.open) return false;
    // One that the browser has no room for takes its number all the same, so that it counts as lost.
    if (this.#session.send(bytes)) this.#traffic.datagram(bytes.length, false, performance.now());
    return true;
  }

  #receive(bytes) {
    this.#traffic.datagram(bytes.length, true, performance.now());
    let spoken;
    try {
      spoken = this.path.receive(bytes, seconds());
    } catch (error) {
      if (!(error instanceof RangeError)) console.error(error);
      return void this.malformed++;
    }
    for (const [stream, speech] of spoken) this.#owner.hear(stream, speech);
    this.#arm();
    this.#notice();
  }

  #tick() {
    this.#timerAt = Infinity;
    this.path.tick(seconds());
    this.#arm();
    this.#notice();
  }

  #arm() {
    if (this.path.due >= this.#timerAt) return;
    clearTimeout(this.#timer);
    this.#timerAt = this.path.due;
    this.#timer = setTimeout(() => this.#tick(), Math.ceil(1000 * (this.path.due - seconds())));
  }

  #notice() {
    if (this.healthy === this.#wasHealthy) return;
    this.#wasHealthy = this.healthy;
    this.#owner.changed();
  }
}
