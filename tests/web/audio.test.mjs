// The audio thread and the worker's answers to it, on a simulated sound device.

import assert from "node:assert/strict";
import { test } from "node:test";

import { TICK_SAMPLES } from "../../client/web/core/clock.js";
import { Lead } from "../../client/web/core/lead.js";
import { Pace } from "../../client/web/core/pace.js";
import { mix, Playout } from "../../client/web/core/playout.js";
import { levelDbfs } from "../../client/web/core/dtx.js";
import { spectrum } from "../../client/web/ui/spectrogram.js";

let Duplex;
globalThis.registerProcessor = (_name, processor) => (Duplex = processor);
globalThis.AudioWorkletProcessor = class {
  port = {};
};
await import("../../client/web/audio/worklet.js");

const sine = (hertz, rate, length, start = 0) =>
  Float32Array.from({ length }, (_, index) => 0.5 * Math.sin((2 * Math.PI * hertz * (start + index)) / rate));

/**
 * The device asks for `blocks` blocks at once. Between them the worker plays the microphone back, unless
 * `stalled`, and leaves the last `behind` ticks unanswered.
 */
function device(rate, blocks) {
  globalThis.sampleRate = rate;
  const [duplex, lead, ticks] = [new Duplex(), new Lead(), []];
  const worker = { postMessage: (tick) => ticks.push(structuredClone(tick)) };
  duplex.port.onmessage({ ports: [worker] });
  let position = 0;
  return function run(seconds, { stalled = false, quiet = true, behind = 0 } = {}) {
    const [heard, seen] = [[], []];
    while (heard.length < seconds * rate) {
      for (let block = 0; block < blocks; block++, position += 128) {
        const output = new Float32Array(128);
        duplex.process([[sine(1000, rate, 128, position)]], [[output]]);
        heard.push(...output);
      }
      for (const tick of stalled ? [] : ticks.splice(0, Math.max(0, ticks.length - behind))) {
        lead.observe(tick);
        const data = new Float32Array(lead.due(quiet));
        data.set(tick.samples.subarray(0, data.length));
        worker.onmessage({ data });
        seen.push(tick);
      }
    }
    return { heard, ...seen.at(-1), ticks: seen.length, leastSlack: Math.min(...seen.map(({ slack }) => slack)) };
  };
}

for (const [rate, blocks] of [[48000, 1], [44100, 4], [48000, 32], [16000, 2], [96000, 8]]) {
  test(`${blocks} blocks at a time at ${rate} Hz play with no gap and little in hand`, () => {
    const run = device(rate, blocks);
    const settled = run(8);
    const { heard, starved, leastSlack } = run(3, { quiet: false });
    assert.equal(starved, settled.starved);
    assert.ok(leastSlack > 0 && leastSlack < TICK_SAMPLES, `${leastSlack} samples in hand`);
    // Each sample of a whole sine follows from the two before it.
    const twiceCosine = 2 * Math.cos((2 * Math.PI * 1000) / rate);
    const tail = heard.slice(rate);
    assert.ok(tail.slice(2).every((sample, at) => Math.abs(sample - twiceCosine * tail[at + 1] + tail[at]) < 1e-3));
    assert.ok(Math.abs(levelDbfs(tail) + 9.03) < 0.05);
  });
}

test("a stalled worker's backlog is bounded, counted and then shed", () => {
  const run = device(48000, 4);
  run(2);
  run(3, { stalled: true });
  assert.ok(run(0.01).ticks <= 102);
  const { dropped } = run(8, { quiet: false });
  assert.ok(Math.abs(dropped - 2 * 16000) < 3 * TICK_SAMPLES);
  assert.ok(run(1).leastSlack < 2 * TICK_SAMPLES);
});

test("playback that is a little late keeps its place in time", () => {
  const [steady, interrupted] = [false, true].map((stalled) => {
    const run = device(48000, 4);
    run(5);
    run(0.03, { stalled, quiet: false });
    return run(3, { quiet: false });
  });
  assert.ok(interrupted.starved > steady.starved);
  assert.deepEqual(interrupted.heard.slice(4800), steady.heard.slice(4800));
});

for (const behind of [1, 2, 4, 10]) {
  test(`a worker that falls ${behind} ticks behind for good leaves a short gap, and then plays on`, () => {
    const run = device(48000, 4);
    const before = run(15.2).starved;
    const gapTicks = (run(4, { behind, quiet: false }).starved - before) / TICK_SAMPLES;
    assert.ok(gapTicks < behind + 12, `${gapTicks} ticks of silence`);
  });
}

test("ticks that come in bursts from a drifting device are answered on an even beat", () => {
  const pace = new Pace();
  const arrivals = Array.from({ length: 3000 }, (_, tick) => 1.001 * 21.3 * Math.ceil((10 * tick) / 21.3));
  const answers = arrivals.map((atMs) => atMs + pace.waitMs(atMs)).slice(100);
  assert.ok(answers.slice(1).every((atMs, index) => Math.abs(atMs - answers[index] - 10) < 1));
});

test("with no microphone the ticks go on, and silence is never the zeros that put Chromium to sleep", () => {
  globalThis.sampleRate = 48000;
  const [duplex, peaks] = [new Duplex(), []];
  duplex.port.onmessage({ ports: [{ postMessage: ({ peak }) => peaks.push(peak) }] });
  const outputs = Array.from({ length: 40 }, () => new Float32Array(128));
  for (const output of outputs) duplex.process([[]], [[output]]);
  assert.ok(outputs.every((output) => output.some(Boolean) && levelDbfs(output) < -99));
  assert.deepEqual(peaks, Array(10).fill(0));
});

test("after a talkspurt comes noise at the level of its quietest frame", async () => {
  const playout = new Playout({ decode: async (gain) => sine(4000, 16000, 640).map((sample) => gain * sample) });
  playout.buffer.push({ first: 0, frames: [1, 1, 0.004, 0.01], lead: false, last: true });
  const sound = [];
  for (let tick = 0; tick < 300; tick++) sound.push(...(await playout.tick()));
  assert.ok(Math.abs(levelDbfs(sound.slice(-16000)) - levelDbfs(sine(4000, 16000, 640)) - 20 * Math.log10(0.004)) < 1);
});

test("a voice that is late is played faster at its own pitch, with no clicks", async () => {
  const voice = sine(130, 16000, 640 * 100);
  const playout = new Playout({ decode: async (number) => voice.slice(640 * number, 640 * (number + 1)) });
  for (let first = 0; first < 100; first++) playout.buffer.push({ first, frames: [first], last: first === 99 });
  const sound = [];
  for (let tick = 0; tick < 240; tick++) sound.push(...(await playout.tick()));
  assert.equal(playout.buffer.played, 80);
  const steps = (samples) => samples.slice(TICK_SAMPLES + 1).map((sample, at) => sample - samples[TICK_SAMPLES + at]);
  assert.ok(Math.max(...steps(sound).map(Math.abs)) < 1.02 * Math.max(...steps(voice)));
  const cycles = sound.filter((sample, at) => sample > 0 && sound[at - 1] <= 0).length;
  assert.ok(Math.abs(cycles - 130 * 2.4) <= 2);
});

test("the mix adds quiet voices exactly, and never clips loud ones", () => {
  const voice = sine(500, 16000, TICK_SAMPLES);
  assert.deepEqual(mix([voice]), voice);
  const loudest = Math.max(...mix([voice, voice, voice]));
  assert.ok(loudest > 0.9 && loudest <= 1);
});

test("a sine shows in its own bin of the spectrogram, at its level", () => {
  const levels = spectrum(sine(1000, 16000, 2000), 1000);
  assert.ok(Math.abs(levels[32] + 6.02) < 0.05);
  assert.ok(levels.every((level, bin) => Math.abs(bin - 32) < 2 || level < -90));
});
