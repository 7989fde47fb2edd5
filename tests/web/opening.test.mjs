// When the page opens WebTransport, and what it takes a call to cost.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Traffic } from "../../client/web/core/traffic.js";
import { Opening } from "../../client/web/core/opening.js";

/** The seconds at which handshakes start in ten minutes. Each fails at once. */
function attempts({ bitrate, roundTripMs, alone = false, talks = () => false, lateJoinMs = 0, stallsAt = 0 }) {
  const tookMs = (bytes) => roundTripMs + (8000 * (bytes + 220)) / bitrate;
  const [opening, starts] = [new Opening(450, tookMs(450) + lateJoinMs, 0), []];
  for (let second = 1; second < 600; second += 2) {
    const padding = opening.padding(1000 * second);
    if (talks(second)) opening.spoke(1000 * second);
    opening.pinged(padding, tookMs(padding) + 2000 * (second === stallsAt), 1000 * second);
    if (!opening.isDue(alone, 1000 * second)) continue;
    starts.push(second);
    opening.closed(false, 1000 * second);
  }
  return starts;
}

const THIN = { bitrate: 9600, roundTripMs: 600 };

test("it is never tried on the thinnest links", () => {
  for (const bitrate of [1200, 2400, 4800]) {
    for (const roundTripMs of [5, 600, 1500]) assert.deepEqual(attempts({ bitrate, roundTripMs, alone: true }), []);
  }
});

test("it is tried at once on a wide link, or with nobody to talk to", () => {
  assert.equal(attempts({ bitrate: 1e7, roundTripMs: 40, talks: () => true })[0], 1);
  assert.equal(attempts({ ...THIN, alone: true })[0], 1);
});

test("on a thin link it waits for the first words and a lull, but not for ever", () => {
  assert.equal(attempts(THIN)[0], 5);
  assert.equal(attempts({ ...THIN, talks: (second) => second < 8 })[0], 9);
  assert.equal(attempts({ ...THIN, talks: () => true })[0], 15);
});

test("it does not wait once TCP has stalled", () => {
  assert.equal(attempts({ ...THIN, talks: () => true, stallsAt: 3 })[0], 3);
});

test("a first ping that never returns is a stall, but a link whose join was slow is still not tried", () => {
  const due = (joinMs) => [2000, 9000].map((nowMs) => new Opening(450, joinMs, 0).isDue(false, nowMs));
  assert.deepEqual([due(1500), due(2500)], [[false, true], [false, false]]);
});

test("a join that was resent does not rule it out", () => {
  assert.equal(attempts({ ...THIN, lateJoinMs: 3000 })[0], 5);
});

test("where UDP is blocked it is tried ever more rarely", () => {
  assert.equal(attempts({ ...THIN, alone: true }).length, 6);
});

test("acknowledgements are billed, alone or riding", () => {
  const billed = (firefox, talking) => {
    const traffic = new Traffic(true, firefox);
    for (let atMs = 0; atMs < 1600; atMs += 160) {
      traffic.datagram(30, true, atMs);
      if (talking) traffic.datagram(30, false, atMs + 80);
    }
    return traffic.read(9000).sent.bytes;
  };
  assert.deepEqual([billed(false, false), billed(false, true)], [560, 560 + 820]);
  assert.deepEqual([billed(true, false), billed(true, true)], [3 * 56, 60 + 820]);
});
