// The caller's choices. The form holds them, and the browser remembers them. The token is not among them.

import { listMicrophones } from "../audio/devices.js";
import { PROFILES } from "../core/profiles.js";
import { $ } from "./dom.js";

const KEY = "contextcodec settings";
const FIELDS = ["name", "microphone", "pushToTalk", "echoCancellation", "noiseSuppression", "bitrate", "profile"];

const field = (name) => $(`#${name}`);
const property = (name) => (field(name).type === "checkbox" ? "checked" : "value");

export function readSettings() {
  const settings = Object.fromEntries(FIELDS.map((name) => [name, field(name)[property(name)]]));
  return { ...settings, bitrate: Number(settings.bitrate) || "auto" };
}

function recall() {
  try {
    return JSON.parse(localStorage.getItem(KEY)) ?? {};
  } catch {
    return {}; // Storage is blocked, which costs only the memory of these choices.
  }
}

function remember(name) {
  try {
    localStorage.setItem(KEY, JSON.stringify({ ...recall(), [name]: readSettings()[name] }));
  } catch {
    // As above.
  }
}

/** Browsers name the microphones only once one may be used, so this runs again after each is opened. */
export async function refreshMicrophones() {
  const select = field("microphone");
  const devices = await listMicrophones();
  const chosen = select.value || recall().microphone;
  const options = devices.map(({ label, deviceId }, index) => new Option(label || `Microphone ${index + 1}`, deviceId));
  // Before permission, the list is empty though the device is there.
  if (chosen && !devices.length) options.push(new Option("As last time", chosen));
  select.replaceChildren(select.options[0], ...options);
  select.value = options.some(({ value }) => value === chosen) ? chosen : "";
}

export function showEcho(found) {
  $("#echo-found").hidden = !found;
}

/** `onChange` gets the name of the setting that changed. */
export function setUpSettings({ bitrates, frame_samples: frameSamples, sample_rate: sampleRate }, onChange) {
  field("bitrate").append(...[...bitrates].reverse().map((bitrate) => new Option(`${bitrate} bit/s`, bitrate)));
  for (const { name, frames } of PROFILES) {
    const packetMs = (1000 * frames * frameSamples) / sampleRate;
    field("profile").append(new Option(`${name[0].toUpperCase()}${name.slice(1)}, ${packetMs} ms packets`, name));
  }
  const saved = recall();
  for (const name of FIELDS) {
    const { options } = field(name);
    const offered = !options || [...options].some(({ value }) => value === `${saved[name]}`);
    if (name in saved && offered) field(name)[property(name)] = saved[name];
    field(name).addEventListener("change", () => {
      remember(name);
      onChange(name);
    });
  }
  $("#settings").onsubmit = (event) => event.preventDefault();
}
