// The page's hold on the worker and the sound devices. A call or a recording has them, one at a time.

import { Devices } from "../audio/devices.js";
import { Fault } from "../core/fault.js";
import { showLevel } from "./meter.js";
import { dismiss, explain, LINK_NOTICES } from "./notice.js";
import { readSettings, refreshMicrophones, showEcho } from "./settings.js";

const PROMPT_PATIENCE_MS = 3000;

/** Fires the worker's messages under their own types, `change` when it starts or stops, and `sound`. */
export class Studio extends EventTarget {
  /** "call", "recording" or null. */
  activity = null;
  devices = null;
  ready = false;
  #worker = null;
  #echoFound = false;
  #watching = false;

  on(type, listener) {
    this.addEventListener(type, ({ detail }) => listener(detail));
  }

  load(codec) {
    this.#worker = new Worker(new URL("../worker/main.js", import.meta.url), { type: "module" });
    this.#worker.onmessage = ({ data }) => {
      if (data.type === "fault") this.#fail(data);
      this.#fire(data.type, data);
    };
    this.#worker.onerror = ({ message }) => this.#fail(new Fault("internal", message));
    this.on("level", ({ peak }) => this.activity && showLevel(peak));
    this.on("echo", () => this.reopenMicrophone({ echoFound: true }));
    this.on("loaded", () => {
      this.ready = true;
      this.#fire("change");
    });
    this.tell("load", { ...codec, base: new URL(".", location.href).href });
  }

  tell(type, fields = {}, transfer = []) {
    this.#worker?.postMessage({ type, ...fields }, transfer);
  }

  /** Call this in a click's handler. `terms` is asked for the worker's orders once the microphone is open. */
  async start(activity, terms = () => ({})) {
    dismiss();
    let devices = null;
    try {
      this.devices = devices = new Devices();
      this.activity = activity;
      this.#echoFound = false;
      this.#fire("change");
      devices.addEventListener("ended", () => this.reopenMicrophone());
      devices.addEventListener("failed", () => this.#fail(new Fault("internal", "The audio thread stopped.")));
      devices.addEventListener("statechange", () => this.#fire("sound"));
      await this.#listen(devices);
      const port = await devices.start();
      if (this.devices === devices) this.tell("start", { activity, port, watch: this.#watching, ...terms() }, [port]);
    } catch (error) {
      if (this.devices === devices) this.#fail(error);
    }
  }

  /** After a new choice, or when the device went away. If that fails, the caller can still listen. */
  async reopenMicrophone({ echoFound = false } = {}) {
    this.#echoFound = echoFound;
    const devices = this.devices;
    await (devices && this.#listen(devices).catch((error) => this.devices === devices && explain(error)));
  }

  stop() {
    if (!this.activity) return;
    this.devices.close();
    this.activity = this.devices = null;
    this.tell("stop");
    dismiss("microphonePrompt", ...LINK_NOTICES);
    showLevel(null);
    showEcho(false);
    this.#fire("change");
  }

  async #listen(devices) {
    const remind = () => this.devices === devices && explain({ kind: "microphonePrompt" });
    const prompt = setTimeout(remind, PROMPT_PATIENCE_MS);
    const settings = readSettings();
    const watch = settings.echoCancellation === "auto" && !this.#echoFound;
    const echoCancellation = settings.echoCancellation !== "off" && !watch;
    try {
      if (!(await devices.listen({ ...settings, echoCancellation }))) return;
    } finally {
      clearTimeout(prompt);
    }
    this.tell("microphone", { watch: (this.#watching = watch) });
    showEcho(this.#echoFound);
    dismiss("microphonePrompt", "microphoneRefused", "microphoneMissing", "microphoneBusy");
    devices.resume();
    await refreshMicrophones();
  }

  #fail(fault) {
    this.stop();
    explain(fault);
  }

  #fire(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
