// Symbols to frames, and frames to bytes, as in streaming/codec/packing.py. A frame is a BigInt: its symbols fill the low
// bits, the first symbol highest, and the index of its bit rate sits above them.

export const LOST = -1;
const RATE_SHIFT = 60n;

export const rateOf = (frame) => Number(frame >> RATE_SHIFT);

/** Where each symbol of a model's frames lies. `first` is always the number of a run's first frame. */
export class Layout {
  #widths;
  #frameBits;
  #symbols;

  constructor(manifest) {
    this.bitrates = manifest.bitrates;
    this.phases = manifest.symbol_bits[0].length;
    this.#symbols = manifest.symbols;
    this.#widths = manifest.symbol_bits;
    this.#frameBits = this.#widths.map((rate) => rate.map((widths) => widths.reduce((sum, width) => sum + width)));
  }

  join(symbols, phase, rate) {
    const append = (bits, width, index) => (bits << BigInt(width)) | BigInt.asUintN(width, BigInt(symbols[index]));
    return this.#widths[rate][phase].reduce(append, 0n) | (BigInt(rate) << RATE_SHIFT);
  }

  split(frame, phase, rate) {
    const symbols = new Int32Array(this.#symbols);
    let shift = this.#frameBits[rate][phase];
    this.#widths[rate][phase].forEach((width, index) => {
      shift -= width;
      symbols[index] = Number(BigInt.asUintN(width, frame >> BigInt(shift)));
    });
    return symbols;
  }

  /** The bytes that so many frames take. */
  size(count, first, rate) {
    let bits = 0;
    for (let index = 0; index < count; index++) bits += this.#frameBits[rate][(first + index) % this.phases];
    return Math.ceil(bits / 8);
  }

  /** The frames' bits end to end, highest first, padded with zeros to a whole byte. */
  pack(frames, first, rate) {
    const bytes = [];
    let [bits, held] = [0n, 0];
    frames.forEach((frame, index) => {
      const width = this.#frameBits[rate][(first + index) % this.phases];
      bits = (BigInt.asUintN(held, bits) << BigInt(width)) | BigInt.asUintN(width, frame);
      for (held += width; held >= 8; held -= 8) bytes.push(Number(BigInt.asUintN(8, bits >> BigInt(held - 8))));
    });
    if (held) bytes.push(Number(BigInt.asUintN(8, bits << BigInt(8 - held))));
    return Uint8Array.from(bytes);
  }

  unpack(bytes, first, rate) {
    if (!this.#frameBits[rate]) throw new RangeError(`the model has no bit rate of index ${rate}`);
    const frames = [];
    let [bits, held] = [0n, 0];
    for (const byte of bytes) {
      bits = (BigInt.asUintN(held, bits) << 8n) | BigInt(byte);
      held += 8;
      const width = this.#frameBits[rate][(first + frames.length) % this.phases];
      if (held < width) continue;
      held -= width;
      frames.push((bits >> BigInt(held)) | (BigInt(rate) << RATE_SHIFT));
    }
    if (held >= 8) throw new RangeError(`${bytes.length} bytes are not whole frames`);
    return frames;
  }
}
