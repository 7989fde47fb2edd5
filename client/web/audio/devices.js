// The microphone and the speaker, at whatever rate the device runs.

import { Fault } from "../core/fault.js";

const MICROPHONE_FAULTS = {
  NotAllowedError: "microphoneRefused",
  SecurityError: "microphoneRefused",
  NotFoundError: "microphoneMissing",
  OverconstrainedError: "microphoneMissing",
};

async function openMicrophone({ microphone, echoCancellation, noiseSuppression }) {
  const audio = { channelCount: 1, echoCancellation, noiseSuppression, autoGainControl: noiseSuppression };
  try {
    // Without `exact`, Chromium keeps to the device that was picked in its permission prompt.
    if (microphone) audio.deviceId = { exact: microphone };
    return await navigator.mediaDevices.getUserMedia({ audio });
  } catch (error) {
    const kind = MICROPHONE_FAULTS[error.name] ?? "microphoneBusy";
    if (microphone && kind === "microphoneMissing") return openMicrophone({ echoCancellation, noiseSuppression });
    throw new Fault(kind);
  }
}

export async function listMicrophones() {
  const devices = await navigator.mediaDevices.enumerateDevices();
  return devices.filter(({ kind, deviceId }) => kind === "audioinput" && deviceId && deviceId !== "default");
}

/** Fires `ended` when the microphone goes away, `failed` when the audio thread does, and `statechange`. */
export class Devices extends EventTarget {
  #context;
  #node = null;
  #source = null;
  #requests = 0;

  /** Call this in a click's handler, or Safari leaves the context suspended. */
  constructor() {
    super();
    // Firefox refuses to join a microphone to a context of another rate, so none is asked for.
    this.#context = new AudioContext({ latencyHint: "interactive" });
    this.#context.onstatechange = () => this.dispatchEvent(new Event("statechange"));
    this.resume();
  }

  get paused() {
    return ["suspended", "interrupted"].includes(this.#context.state);
  }

  /**
   * The browser's own delay on the way to the speaker. Never add `outputLatency`: to read it, Firefox holds a lock that
   * its audio callback needs while it waits for PulseAudio, which may be waiting for that callback. The tab then hangs.
   */
  get latencyMs() {
    return 1000 * this.#context.baseLatency;
  }

  resume() {
    if (this.paused) this.#context.resume().catch(() => {});
  }

  /** Opens the microphone in place of any other, unless it returns false. Until `start`, its samples go nowhere. */
  async listen(options) {
    const request = this.#release();
    const stream = await openMicrophone(options);
    // The permission prompt may have outlasted the call, or a later choice.
    if (request !== this.#requests) {
      stream.getTracks().forEach((track) => track.stop());
      return false;
    }
    stream.getTracks()[0].onended = () => this.dispatchEvent(new Event("ended"));
    this.#source = this.#context.createMediaStreamSource(stream);
    if (this.#node) this.#source.connect(this.#node);
    return true;
  }

  /** Starts the audio thread, and returns the port on which it ticks. */
  async start() {
    await this.#context.audioWorklet.addModule(new URL("worklet.js", import.meta.url));
    const mono = { channelCount: 1, channelCountMode: "explicit", outputChannelCount: [1] };
    this.#node = new AudioWorkletNode(this.#context, "duplex", mono);
    this.#node.onprocessorerror = () => this.dispatchEvent(new Event("failed"));
    const { port1, port2 } = new MessageChannel();
    this.#node.port.postMessage(null, [port1]);
    this.#source?.connect(this.#node);
    this.#node.connect(this.#context.destination);
    return port2;
  }

  close() {
    this.#release();
    this.#context.onstatechange = null;
    if (this.#context.state !== "closed") this.#context.close();
  }

  /** Phones open one microphone at a time, and browsers apply new options only to a device that was closed. */
  #release() {
    this.#source?.disconnect();
    this.#source?.mediaStream.getTracks().forEach((track) => track.stop());
    this.#source = null;
    return ++this.#requests;
  }
}
