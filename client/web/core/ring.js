/** A queue of samples with a fixed bound. When it is full, new samples are dropped and counted. */
export class Ring {
  length = 0;
  dropped = 0;
  #samples;
  #start = 0;

  constructor(capacity) {
    this.#samples = new Float32Array(capacity);
  }

  write(samples) {
    const capacity = this.#samples.length;
    const count = Math.min(samples.length, capacity - this.length);
    for (let index = 0; index < count; index++) {
      this.#samples[(this.#start + this.length + index) % capacity] = samples[index];
    }
    this.length += count;
    this.dropped += samples.length - count;
  }

  /** Fills `output`, with silence for what is missing. Returns how many samples there were. */
  read(output) {
    const capacity = this.#samples.length;
    const count = Math.min(output.length, this.length);
    for (let index = 0; index < count; index++) output[index] = this.#samples[(this.#start + index) % capacity];
    output.fill(0, count);
    this.#start = (this.#start + count) % capacity;
    this.length -= count;
    return count;
  }
}
