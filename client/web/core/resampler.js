// Resampling for live audio, with the filter of streaming/resampling.py. It allocates no samples once it is warm,
// since it runs on the audio thread.

const REACH = 32; // The filter's half-length in samples of the lower rate, and so its delay: 2 ms at 16 kHz.
const CUTOFF = 0.95;
const KAISER_BETA = 7;

const gcd = (a, b) => (b ? gcd(b, a % b) : a);
const sinc = (x) => (x ? Math.sin(Math.PI * x) / (Math.PI * x) : 1);

function besselI0(x) {
  let sum = 1;
  for (let k = 1, term = 1; term > 1e-12 * sum; k++) {
    term *= (x / (2 * k)) ** 2;
    sum += term;
  }
  return sum;
}

/** A windowed sinc for each place between two input samples where an output sample can fall. */
function design(up, down) {
  const scale = Math.min(1, up / down);
  const half = Math.ceil(REACH / scale);
  return Array.from({ length: up }, (_, place) => {
    const taps = Float32Array.from({ length: 2 * half }, (_, tap) => {
      const distance = tap + 1 - half - place / up;
      return sinc(CUTOFF * scale * distance) * besselI0(KAISER_BETA * Math.sqrt(1 - (distance / half) ** 2));
    });
    const sum = taps.reduce((a, b) => a + b);
    return taps.map((tap) => tap / sum);
  });
}

/** Changes the rate of one stream, in pieces of any size. Output sample 0 lines up with input sample 0. */
export class Resampler {
  #up;
  #down;
  #filters;
  #history;
  #held;
  #position = 0; // Where the next output's window starts in the history, in 1/up of a sample.
  #output = new Float32Array(0);

  constructor(fromRate, toRate) {
    const common = gcd(fromRate, toRate);
    this.#up = toRate / common;
    this.#down = fromRate / common;
    this.#filters = fromRate === toRate ? [Float32Array.of(1)] : design(this.#up, this.#down);
    this.#held = Math.ceil(this.#filters[0].length / 2) - 1;
    this.#history = new Float32Array(this.#held);
  }

  /** How many more input samples it takes to give `count` output samples. */
  inputFor(count) {
    const lastStart = Math.floor((this.#position + (count - 1) * this.#down) / this.#up);
    return Math.max(0, lastStart + this.#filters[0].length - this.#held);
  }

  /** The output that `input` completes, up to `limit` samples. It is valid until the next call. */
  push(input, limit = Infinity) {
    const [up, down, taps] = [this.#up, this.#down, this.#filters[0].length];
    const held = this.#held + input.length;
    if (held > this.#history.length) {
      const longer = new Float32Array(2 * held);
      longer.set(this.#history);
      this.#history = longer;
    }
    const history = this.#history;
    history.set(input, this.#held);
    const count = Math.min(limit, Math.max(0, Math.ceil(((held - taps + 1) * up - this.#position) / down)));
    if (count > this.#output.length) this.#output = new Float32Array(2 * count);
    let position = this.#position;
    for (let index = 0; index < count; index++, position += down) {
      const start = Math.floor(position / up);
      const filter = this.#filters[position - start * up];
      let sum = 0;
      for (let tap = 0; tap < taps; tap++) sum += history[start + tap] * filter[tap];
      this.#output[index] = sum;
    }
    const used = Math.floor(position / up);
    history.copyWithin(0, used, held);
    this.#held = held - used;
    this.#position = position - used * up;
    return this.#output.subarray(0, count);
  }
}
