// The worker: the codec, the room's socket and all timing, away from the page's own thread.
//
// An activity (a call or a recording) has `capture(samples)`, `play()`, `quiet`, `report()` and `end()`. The audio
// thread's ticks drive it, since browsers slow the timers of a tab in the background but not its sound.

import { Fault } from "../core/fault.js";
import { Lead } from "../core/lead.js";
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
  const lead = new Lead();
  let [ticks, peak] = [0, 0];

  async function onTick(tick) {
    if (running?.port !== port) return;
    // Playback goes first: it has a deadline, and the microphone's samples can wait.
    const samples = new Float32Array(lead.due(tick.slack, activity.quiet));
    if (samples.length) {
      // The end is kept, since it may hold the start of a talkspurt.
      const sound = (await activity.play()).subarray(-samples.length);
      samples.set(sound, samples.length - sound.length);
    }
    port.postMessage(samples);
    await activity.capture(tick.samples);
    peak = Math.max(peak, tick.peak);
    if (++ticks % REPORT_TICKS) return;
    tell("level", { peak });
    peak = 0;
    activity.report({ queued: tick.slack, starved: tick.starved, dropped: tick.dropped });
  }

  running = { activity, port };
  port.onmessage = ({ data }) => enqueue(() => onTick(data));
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

  async stop() {
    const stopped = running;
    running = null;
    stopped?.port.close();
    await stopped?.activity.end();
  },
};

onmessage = ({ data: { type, ...fields } }) => enqueue(() => orders[type](fields));
