// The vectors that the Python passes too. Each runner follows its namesake in tests/vectors/generate.py.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { accelerate } from "../../client/web/core/accelerate.js";
import { Detector, Suppressor } from "../../client/web/core/dtx.js";
import { hex } from "../../client/web/core/invite.js";
import { JitterBuffer } from "../../client/web/core/jitter.js";
import { Mixer } from "../../client/web/core/mixer.js";
import { Layout, LOST } from "../../client/web/core/packing.js";
import { ProfileChooser } from "../../client/web/core/profiles.js";
import { parse, serialise } from "../../client/web/core/protocol.js";
import { rejoinWaitS } from "../../client/web/core/rejoin.js";
import { Packer } from "../../client/web/core/talkspurts.js";

const runners = {
  voice({ bitrates, symbol_bits, symbols, ...fields }) {
    const layout = new Layout({ bitrates, symbol_bits, symbols: 19 });
    const rate = bitrates.indexOf(fields.bitrate);
    const phase = (index) => (fields.first + index) % 4;
    const frames = symbols.map((values, index) => layout.join(values, phase(index), rate));
    const message = { type: "voice", frames, ...fields };
    const bytes = serialise(message, layout);
    assert.deepEqual(parse(bytes, layout), message);
    const split = frames.map((frame, index) => [...layout.split(frame, phase(index), rate)]);
    assert.deepEqual(split, symbols.map((values) => [...values, ...Array(19 - values.length).fill(0)]));
    return hex(bytes);
  },

  sending({ size, levels, bitrates }) {
    const [detector, suppressor, packer] = [new Detector(), new Suppressor(), new Packer()];
    return levels.flatMap((level, number) => {
      const runs = suppressor.push(number, bitrates[number], number, detector.isSpeech(level));
      return runs.flatMap((run) => packer.push(run, size)).map((packet) => [number, packet]);
    });
  },

  async jitter({ ticks, arrivals }) {
    const decoded = [];
    let output = "";
    const buffer = new JitterBuffer(async (number, frame) => {
      decoded.push([output.length, number, frame]);
      if (frame !== null) buffer.inPause = frame !== LOST && frame % 2 === 1;
    });
    for (let tick = 0; tick < ticks; tick++) {
      while (arrivals[0]?.[0] <= tick) buffer.push(arrivals.shift()[1]);
      output += (await buffer.tick())[0];
    }
    buffer.close();
    const { played, trimmed, concealed, late, shed, delayMs } = buffer;
    return { output, decoded, played, trimmed, concealed, late, shed, delay_ms: delayMs };
  },

  async mixing({ ticks, messages }) {
    const decoder = { copy: () => decoder, decode: (frame) => new Float32Array(640).fill(Math.max(Number(frame), 0) / 100) };
    const [mixer, heard] = [new Mixer(() => decoder), []];
    for (let tick = 0; tick < ticks; tick++) {
      while (messages[0]?.[0] <= tick) mixer.receive(messages.shift()[1]);
      heard.push(Math.round(100 * (await mixer.tick()).at(-1)) || 0);
    }
    const counts = Object.fromEntries(Object.entries(mixer.counts).filter(([, count]) => count));
    return { heard, seats: [...mixer.callers.keys()].sort(), counts };
  },

  accelerating({ samples, length }) {
    const quick = accelerate(Float32Array.from(samples), length);
    return [quick.length, ...[...quick].filter((_, at) => at % 8 === 0).map((sample) => Math.floor(sample + 1000.5) - 1000)];
  },

  rejoining: (failures) => failures.map((failure) => rejoinWaitS(...failure)),

  profiles(pings) {
    const chooser = new ProfileChooser();
    return pings.map((ping) => [chooser.observe(...ping).name, chooser.padding, chooser.hurried]);
  },
};

for (const [kind, run] of Object.entries(runners)) {
  const cases = JSON.parse(readFileSync(new URL(`../vectors/${kind}.json`, import.meta.url)));
  for (const { name, input, expected } of cases) {
    test(`${kind}: ${name}`, async () => assert.deepEqual(await run(input), expected));
  }
}
