// The bundle's two graphs on onnxruntime-web. streaming/codec/bundle.py describes their inputs.

import { Layout, LOST, rateOf } from "../core/packing.js";
import { modulo } from "../core/talkspurts.js";
import { env, InferenceSession, Tensor } from "../vendor/onnxruntime/ort.wasm.bundle.min.mjs";

const EMPTY_HISTORY = 128;
const WARM_UP_FRAMES = 12; // The first runs allocate and compile, and would hold up the first word.

const scalar = (value) => new Tensor("int32", Int32Array.of(value), [1]);
const row = (values) => new Tensor(values, [1, values.length]);

function allFinite(values) {
  let sum = 0;
  for (let index = 0; index < values.length; index++) sum += values[index];
  return Number.isFinite(sum);
}

/** The weights, which every stream shares. One step may run at a time. */
export class Codec {
  busyMs = 0;

  constructor(manifest, encoderGraph, decoderGraph) {
    Object.assign(this, { manifest, encoderGraph, decoderGraph, layout: new Layout(manifest) });
  }

  static async load(manifest, { runtime, encoder, decoder, tensors }) {
    Object.assign(env.wasm, { wasmBinary: runtime, numThreads: 1, proxy: false });
    const externalData = [{ path: "tensors.bin", data: tensors }];
    const options = { executionProviders: ["wasm"], logSeverityLevel: 3, externalData };
    const graphs = [await InferenceSession.create(encoder, options), await InferenceSession.create(decoder, options)];
    env.wasm.wasmBinary = undefined;
    const codec = new Codec(manifest, ...graphs);
    await codec.roundtrip(new Float32Array(WARM_UP_FRAMES * manifest.frame_samples), manifest.bitrates[0]);
    return codec;
  }

  /** A whole signal through both directions. Returns as many samples, in line with it, and the size of its frames. */
  async roundtrip(samples, bitrate) {
    const { frame_samples: size, lag_samples: lag } = this.manifest;
    const audio = new Float32Array(Math.ceil((samples.length + lag) / size) * size);
    audio.set(samples);
    const [encoder, decoder, frames] = [new Encoder(this), new Decoder(this), []];
    for (let number = 0; number * size < audio.length; number++) {
      frames.push(await encoder.encode(audio.subarray(number * size, (number + 1) * size), number, bitrate));
      audio.set(await decoder.decode(frames[number], number), number * size);
    }
    const bytes = this.layout.pack(frames, 0, rateOf(frames[0])).length;
    return { samples: audio.slice(lag, lag + samples.length), bytes };
  }
}

class Stream {
  #graph;

  constructor(codec, graph, stateSize, historySize) {
    this.codec = codec;
    this.#graph = graph;
    this.state = new Float32Array(stateSize);
    this.history = new Uint8Array(historySize).fill(EMPTY_HISTORY);
  }

  async advance(inputs, phase, rate, name) {
    const started = performance.now();
    const shared = { phase: scalar(phase), rate: scalar(rate), state: row(this.state), history: row(this.history) };
    const outputs = await this.#graph.run({ ...inputs, ...shared });
    [this.state, this.history] = [outputs.next_state.data, outputs.next_history.data];
    // Recurrent state would keep a NaN for the rest of the call, so such a stream starts afresh.
    if (!allFinite(this.state)) for (const values of [this.state, outputs[name].data]) values.fill(0);
    this.codec.busyMs += performance.now() - started;
    return outputs[name].data;
  }
}

export class Encoder extends Stream {
  constructor(codec) {
    super(codec, codec.encoderGraph, codec.manifest.encoder_state, codec.manifest.encoder_history);
  }

  /** One frame's samples to the frame with this number. `bitrate` may change only at phase 0. */
  async encode(samples, number, bitrate) {
    const { layout } = this.codec;
    const [phase, rate] = [number % layout.phases, layout.bitrates.indexOf(bitrate)];
    const audio = samples.map((sample) => Math.min(1, Math.max(-1, sample)) || 0);
    return layout.join(await this.advance({ audio: row(audio) }, phase, rate, "symbols"), phase, rate);
  }
}

export class Decoder extends Stream {
  #rate = 0;

  constructor(codec) {
    super(codec, codec.decoderGraph, codec.manifest.decoder_state, codec.manifest.decoder_history);
  }

  /** A step replaces the state and never writes into it, so the two may share it. */
  copy() {
    const copy = new Decoder(this.codec);
    [copy.state, copy.history, copy.#rate] = [this.state, this.history, this.#rate];
    return copy;
  }

  /** The samples of the frame with this number. LOST is concealed. */
  decode(frame, number) {
    const { layout } = this.codec;
    const phase = modulo(number, layout.phases);
    if (frame !== LOST) this.#rate = rateOf(frame);
    const symbols = row(layout.split(frame === LOST ? 0n : frame, phase, this.#rate));
    const lost = new Tensor("bool", Uint8Array.of(frame === LOST), [1]);
    return this.advance({ symbols, lost }, phase, this.#rate, "audio");
  }
}
