// Runs the page's `Path` as `run` in tests/vectors/datagrams.py runs the Python's.

import { hex } from "../../client/web/core/invite.js";
import { Layout } from "../../client/web/core/packing.js";
import { PROFILES } from "../../client/web/core/profiles.js";
import { Path } from "../../client/web/core/path.js";

const plain = (speech) => ({ ...speech, frames: speech.frames.map(String) });
const speechOf = (fields) => ({ ...fields, frames: fields.frames.map(BigInt) });

function hear(path, data, now) {
  try {
    return path.receive(Buffer.from(data, "hex"), now).map(([stream, speech]) => [stream, plain(speech)]);
  } catch (error) {
    if (error instanceof RangeError) return "malformed";
    throw error;
  }
}

export function run({ manifest, overhead, figures, steps }) {
  const [layout, sent] = [new Layout(manifest), []];
  const path = new Path(layout, (bytes) => sent.push(hex(bytes)) > 0, overhead);
  path.figures = () => figures;
  const methods = {
    receive: (data, now) => hear(path, data, now),
    parse: (data, now) => hear(new Path(layout, () => true, overhead), data, now),
    send: (fields, now) => path.send(speechOf(fields), now),
    sift: (fields, now) => path.sift(0, speechOf(fields), now).map(plain),
    tick: (_, now) => path.tick(now),
    fall_back: (_, now) => path.fallBack(now).map(plain),
    parting: (_, now) => path.parting(now).map(plain),
    forget: () => path.forget(0),
    profile: (name) => void (path.profile = PROFILES.find((profile) => profile.name === name)),
  };
  return steps.map(([now, method, argument]) => {
    const [returned, { profile, bitrate, depth }] = [methods[method](argument, now), path.plan()];
    const waitUs = Math.round(1e6 * Math.max(path.due - now, 0));
    const state = [path.carrying, path.isStale(now), waitUs, path.roundTripMs, profile.name, bitrate, depth];
    return [returned, sent.splice(0), state];
  });
}
