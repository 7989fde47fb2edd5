// The "hear yourself" view: one recording as it was, and through the codec at each bit rate.

import { SAMPLE_RATE } from "../core/clock.js";
import { Resampler } from "../core/resampler.js";
import { $, formatBytes, fromTemplate, isPressed, setPressed, setText } from "./dom.js";
import { drawSpectrogram } from "./spectrogram.js";

const TOO_SHORT = "That was too short. Try a whole sentence.";

let stopPlayback = () => {};

function play(samples, figure) {
  const context = new AudioContext();
  // Browsers may resample a buffer by linear interpolation, which would add a hiss that the codec does not have.
  const resampled = new Resampler(SAMPLE_RATE, context.sampleRate).push(samples);
  const buffer = context.createBuffer(1, resampled.length, context.sampleRate);
  buffer.copyToChannel(resampled, 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  const cursor = $(".cursor", figure).animate({ left: ["0%", "100%"] }, 1000 * buffer.duration);
  setPressed($("button", figure), true);
  source.onended = stopPlayback = () => {
    source.onended = stopPlayback = () => {};
    cursor.cancel();
    setPressed($("button", figure), false);
    context.close();
  };
  source.connect(context.destination);
  source.start();
}

function takeFigure({ bitrate, samples, bytes }, _index, [original]) {
  const figure = fromTemplate("#take");
  const title = bitrate ? `${bitrate} bit/s` : "Original";
  const saving = bitrate ? `${Math.round(original.bytes / bytes)} times smaller` : "uncompressed";
  $("button span", figure).textContent = title;
  $("small", figure).textContent = `${formatBytes(bytes)}, ${saving}`;
  $("canvas", figure).setAttribute("aria-label", `Spectrogram: ${title}`);
  drawSpectrogram($("canvas", figure), samples);
  $("button", figure).onclick = ({ currentTarget }) => {
    const playing = isPressed(currentTarget);
    stopPlayback();
    if (!playing) play(samples, figure);
  };
  return figure;
}

export function setUpHear(studio) {
  const say = (text) => setText($("#hear-state"), text);
  let begun = false; // Until the worker has begun, it has nothing to answer with.

  function finish() {
    const coding = begun;
    studio.stop();
    say(coding ? "Coding…" : TOO_SHORT);
  }

  $("#record").onclick = () => (studio.activity ? finish() : studio.start("recording"));
  studio.on("change", () => {
    begun = false;
    stopPlayback();
    $("#record").disabled = !studio.ready;
    $("#record span").textContent = studio.activity === "recording" ? "Stop" : "Record";
    say(studio.activity === "recording" ? "Opening the microphone…" : "What the far end would hear.");
  });
  studio.on("recording", ({ seconds, limit }) => {
    if (studio.activity !== "recording") return;
    begun = true;
    if (seconds >= limit) finish();
    else say(`Recording: ${Math.floor(seconds)} of ${limit} s`);
  });
  studio.on("takes", ({ takes }) => {
    if (!takes.length) return say(TOO_SHORT);
    $("#takes").replaceChildren(...takes.map(takeFigure));
    [$("#takes").hidden, $("#no-takes").hidden] = [false, true];
    say(`${(takes[0].samples.length / SAMPLE_RATE).toFixed(1)} s of speech. Play each one to compare.`);
  });
}
