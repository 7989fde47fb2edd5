// The worker: the codec, the room's socket and all timing, away from the page's own thread.
//
// An activity (a call or a recording) has `capture(samples, played)`, `play()`, `quiet`, `report()` and `end()`. The audio
// thread's ticks drive it, so the sound device's clock is the only one that counts.

import { Fault } from "../core/fault.js";
import { Lead } from "../core/lead.js";
import { Pace } from "../core/pace.js";
import { Call } from "./call.js";
import { Codec } from "./codec.js";
import { fetchCodec } from "./download.js";
import { Recording } from "./recording.js";

const REPORT_TICKS = 8;

let codec = null;
let running = null;
let queue = Promise.resolve();

const tell = (type, fields) => postMessage({ type, ...fields });

/** Runs tasks one after another, as the graphs demand. The audio thread bounds how many ticks can wait here. */
function enqueue(task) {
  queue = queue.then(task).catch((error) => {
    if (!(error instanceof Fault)) console.error(error);
    tell("fault", { kind: error.kind, message: error.message });
  });
}

function drive(activity, port) {
  const [lead, pace] = [new Lead(), new Pace()];
  let [ticks, peak] = [0, 0];

  async function play() {
    const samples = new Float32Array(lead.due(activity.quiet));
    if (samples.length) {
      // The end is kept, since it may hold the start of a talkspurt.
      const sound = (await activity.play()).subarray(-samples.length);
      samples.set(sound, samples.length - sound.length);
    }
    port.postMessage(samples);
  }

  async function capture(tick) {
    await activity.capture(tick.samples, tick.played);
    peak = Math.max(peak, tick.peak);
    if (++ticks % REPORT_TICKS) return;
    tell("level", { peak });
    peak = 0;
    activity.report({ queued: Math.max(0, tick.slack), starved: tick.starved, dropped: tick.dropped });
  }

  const whileRunning = (task) => enqueue(() => running?.port === port && task());
  running = { activity, port };
  port.onmessage = ({ data: tick }) => {
    lead.observe(tick);
    setTimeout(whileRunning, pace.waitMs(performance.now()), play);
    whileRunning(() => capture(tick));
  };
}

const orders = {
  async load({ manifest, files, base }) {
    let percent = -1;
    const bytes = await fetchCodec(files, base, (share) => {
      if (percent < (percent = Math.floor(100 * share))) tell("progress", { share });
    });
    codec = await Codec.load(manifest, bytes).catch((error) => {
      throw new Fault("unsupported", error.message);
    });
    tell("loaded", { kept: bytes.kept });
  },

  start({ activity, port, ...terms }) {
    drive(activity === "call" ? new Call(codec, tell, terms) : new Recording(codec, tell), port);
  },

  adjust(settings) {
    running?.activity.adjust?.(settings);
  },

  order(order) {
    running?.activity.order?.(order);
  },

  microphone({ watch }) {
    running?.activity.watchForEcho?.(watch);
  },

  async stop() {
    const stopped = running;
    running = null;
    stopped?.port.close();
    await stopped?.activity.end();
  },
};

onmessage = ({ data: { type, ...fields } }) => enqueue(() => orders[type](fields));
