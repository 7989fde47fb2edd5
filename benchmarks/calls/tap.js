// An AudioWorklet that records its two inputs, the page's microphone and its playback, with the time of each callback.

const BLOCKS = 250;

class Tap extends AudioWorkletProcessor {
  #blocks = 0;
  #times = new Float64Array(BLOCKS);
  #tracks = null;

  process(inputs, [[output]]) {
    this.#tracks ??= inputs.map(() => new Int16Array(BLOCKS * output.length));
    this.#times[this.#blocks] = Date.now();
    inputs.forEach(([input], track) => {
      for (let index = 0; index < output.length; index++) {
        this.#tracks[track][this.#blocks * output.length + index] = 16384 * (input?.[index] ?? 0);
      }
    });
    this.#blocks = (this.#blocks + 1) % BLOCKS;
    if (!this.#blocks) this.port.postMessage([this.#times, ...this.#tracks]);
    return true;
  }
}

registerProcessor("tap", Tap);
