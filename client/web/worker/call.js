import { SAMPLE_RATE } from "../core/clock.js";
import { ProfileChooser, PROFILES } from "../core/profiles.js";
import { keepRecent } from "../core/recent.js";
import { Connection } from "./connection.js";
import { Mixer } from "./mixer.js";
import { Talker } from "./talker.js";

const REMEMBERED_REPORTS = 125; // Ten seconds.
const RESAMPLING_MS = 4;

/** One caller in a room. `settings` has name, bitrate, profile (or "auto"), muted and open. */
export class Call {
  #codec;
  #tell;
  #token;
  #settings;
  #talker;
  #mixer;
  #connection;
  #chooser = new ProfileChooser();
  #announced = null;
  #roundTripMs = null;
  #busy = false;
  #history = [];

  constructor(codec, tell, { base, room, token, settings }) {
    [this.#codec, this.#tell, this.#token, this.#settings] = [codec, tell, token, settings];
    this.#talker = new Talker(codec);
    this.#mixer = new Mixer(codec);
    this.#connection = new Connection(base, room, codec.layout, this);
  }

  get quiet() {
    return this.#mixer.quiet;
  }

  get #profile() {
    return PROFILES.find(({ name }) => name === this.#settings.profile) ?? this.#chooser.profile;
  }

  get #status() {
    return { profile: this.#profile.name, muted: this.#settings.muted };
  }

  // For the connection.

  terms() {
    this.#announced = this.#status;
    return { model: this.#codec.manifest.id, name: this.#settings.name, token: this.#token, ...this.#announced };
  }

  receive(message) {
    this.#busy ||= message.type === "voice";
    this.#mixer.receive(message);
  }

  measured(roundTripMs) {
    this.#roundTripMs = roundTripMs;
    this.#chooser.observe(roundTripMs, this.#busy);
    this.#busy = false;
    this.#announce();
  }

  fail(kind, message) {
    this.#tell("fault", { kind, message });
  }

  // For the worker.

  adjust(settings) {
    this.#settings = settings;
    this.#announce();
  }

  play() {
    return this.#mixer.tick();
  }

  async capture(samples) {
    for (const packet of await this.#talker.push(samples, { ...this.#settings, packetFrames: this.#profile.frames })) {
      this.#busy = true;
      this.#connection.sendVoice(packet);
    }
  }

  report({ queued, starved, dropped }) {
    const { state, sent, received, unsent } = this.#connection;
    const { counts } = this.#mixer;
    const callers = [...this.#mixer.callers.values()].sort((a, b) => a.seat - b.seat);
    const now = performance.now();
    keepRecent(this.#history, { ...counts, now, busyMs: this.#codec.busyMs }, REMEMBERED_REPORTS);
    const since = (name) => this.#history.at(-1)[name] - this.#history[0][name];
    const { frame_samples: frame, lag_samples: lag } = this.#codec.manifest;
    const bufferMs = Math.max(0, ...callers.map(({ playout }) => playout.buffer.delayMs));
    const ownMs = (1000 * (frame + lag + queued)) / SAMPLE_RATE + RESAMPLING_MS + bufferMs;
    this.#tell("call", {
      state,
      speaking: this.#talker.talking && this.#settings.open,
      people: callers.map(({ name, muted, playout }) => ({ name, muted, speaking: playout.buffer.talking })),
      profile: this.#profile.name,
      sent: { bytes: sent.bytes, bitsPerSecond: sent.bitsPerSecond(now) },
      received: { bytes: received.bytes, bitsPerSecond: received.bitsPerSecond(now) },
      loss: since("concealed") / (since("played") + since("concealed") || 1),
      roundTripMs: this.#roundTripMs,
      // Half a round trip to the room, and as much again for a talker whose link is taken to be like ours.
      delayMs: this.#roundTripMs === null ? null : ownMs + this.#roundTripMs,
      codecShare: since("busyMs") / (since("now") || 1),
      counts: { ...counts, unsent, starved, dropped },
    });
  }

  end() {
    for (const packet of this.#talker.flush()) this.#connection.sendVoice(packet);
    this.#connection.close();
  }

  #announce() {
    if (JSON.stringify(this.#status) === JSON.stringify(this.#announced)) return;
    this.#announced = this.#status;
    this.#connection.send({ type: "update", ...this.#announced });
  }
}
