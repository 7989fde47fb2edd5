import { SAMPLE_RATE } from "../core/clock.js";
import { EchoWatch } from "../core/echo.js";
import { refusal } from "../core/fault.js";
import { Mixer } from "../core/mixer.js";
import { keepRecent } from "../core/recent.js";
import { Connection } from "./connection.js";
import { Decoder } from "./codec.js";
import { Sender } from "./sender.js";

const REMEMBERED_REPORTS = 125; // Ten seconds.
const RESAMPLING_MS = 4;

/** One caller in a room. `settings` has name, bitrate and profile (or "auto"), muted and open. */
export class Call {
  #codec;
  #tell;
  #link;
  #token;
  #settings;
  #sender;
  #mixer;
  #connection;
  #echo = null;
  #history = [];

  constructor(codec, tell, { link, token, settings, watch }) {
    [this.#codec, this.#tell, this.#link, this.#token, this.#settings] = [codec, tell, link, token, settings];
    this.#sender = new Sender(codec);
    this.#mixer = new Mixer(() => new Decoder(codec));
    this.watchForEcho(watch);
    this.#connection = new Connection(link, codec.layout, settings, this);
  }

  get quiet() {
    return this.#mixer.quiet && !this.#held;
  }

  /** Nothing is sent from a microphone that is being tested for echo, or has failed and is yet to be opened anew. */
  get #held() {
    return this.#echo !== null && !this.#echo.clear;
  }

  // For the connection.

  /** It always asks to host, since only the server knows whether this caller needs the token for that. */
  terms() {
    const terms = { model: this.#codec.manifest.id, name: this.#settings.name, token: this.#token, host: true };
    return this.#link.invite ? { ...terms, invite: this.#link.invite } : terms;
  }

  get alone() {
    return this.#mixer.callers.size === 0;
  }

  figures() {
    return { bufferMs: this.#mixer.delayMs, ...this.#mixer.counts };
  }

  receive(message) {
    if (message.type === "standing") this.#tell("standing", { ...message, caller: this.#link.caller });
    this.#mixer.receive(message);
  }

  fail(code, reason, seated) {
    const { kind, message } = refusal(code, reason, { ...this.#link, token: this.#token, seated });
    this.#tell("fault", { kind, message });
  }

  // For the worker.

  adjust(settings) {
    this.#settings = settings;
    this.#connection.configure(settings);
  }

  order({ action, session }) {
    if (!this.#connection.order(action, session)) this.#tell("unordered");
  }

  /** For each microphone that is opened. `wanted` says that its echo is not cancelled, and should be if there is any. */
  watchForEcho(wanted) {
    this.#echo = wanted ? new EchoWatch() : null;
  }

  async play() {
    const sound = await this.#mixer.tick();
    this.#echo?.play(sound);
    return sound;
  }

  async capture(samples, played) {
    if (this.#echo?.found === false) {
      this.#echo.listen(played, samples);
      if (this.#echo.found) this.#tell("echo");
    }
    const { bitrate, profile } = this.#connection.plan;
    const terms = { open: this.#settings.open && !this.#held, bitrate, packetFrames: profile.frames };
    for (const packet of await this.#sender.push(samples, terms)) {
      this.#connection.sendVoice(packet);
    }
  }

  report({ queued, starved, dropped }) {
    const { state, callId, traffic, spoken, unsent, plan } = this.#connection;
    const { carrier, roundTripMs, loss: linkLoss, malformed } = this.#connection.link;
    const { counts, delayMs: bufferMs } = this.#mixer;
    const callers = [...this.#mixer.callers.values()].sort((a, b) => a.seat - b.seat);
    const now = performance.now();
    keepRecent(this.#history, { ...counts, now, busyMs: this.#codec.busyMs }, REMEMBERED_REPORTS);
    const since = (name) => this.#history.at(-1)[name] - this.#history[0][name];
    const unheard = since("concealed") + since("shed");
    const { frame_samples: frame, lag_samples: lag } = this.#codec.manifest;
    const ownMs = (1000 * (frame + lag + queued)) / SAMPLE_RATE + RESAMPLING_MS + bufferMs;
    this.#tell("call", {
      state: state === "joined" && this.#held ? "testing" : state,
      callId,
      speaking: this.#sender.talking && this.#settings.open,
      people: callers.map((caller) => ({ ...caller, speaking: this.#mixer.isSpeaking(caller.seat) })),
      profile: plan.profile.name,
      bitrate: plan.bitrate,
      carrier,
      ...traffic.read(now),
      linkLoss,
      loss: unheard / (since("played") + unheard || 1),
      roundTripMs,
      // Half a round trip to the room, and as much again for a talker whose link is taken to be like ours.
      delayMs: roundTripMs === null ? null : ownMs + roundTripMs,
      codecShare: since("busyMs") / (since("now") || 1),
      counts: { ...counts, spoken, unsent, malformed, starved, dropped },
    });
  }

  end() {
    for (const packet of this.#sender.flush()) this.#connection.sendVoice(packet);
    this.#connection.close();
  }
}
