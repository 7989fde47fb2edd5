// Starts the page.

import { callSettings, setUpCall } from "./call.js";
import { ignoreDoubleClicks } from "./clicks.js";
import { $, formatBytes, setText } from "./dom.js";
import { setUpHear } from "./hear.js";
import { explain } from "./notice.js";
import { refreshMicrophones, setUpSettings } from "./settings.js";
import { Studio } from "./studio.js";
import { setUpTabs } from "./tabs.js";

const MICROPHONE_SETTINGS = ["microphone", "echoCancellation", "noiseSuppression"];

const codec = JSON.parse($("#codec").textContent);
const studio = new Studio();

function showLoading() {
  const size = formatBytes(Object.values(codec.files).reduce((sum, file) => sum + file.bytes, 0));
  studio.on("progress", ({ share }) => {
    $("#loading").hidden = false;
    $("#progress").value = share;
  });
  studio.on("loaded", ({ kept }) => {
    $("#loading").hidden = true;
    const state = kept ? `The codec is kept on this device (${size}).` : "This browser would not keep the codec.";
    setText($("#readiness"), state);
  });
  studio.on("fault", () => {
    $("#loading").hidden = true;
    if (!studio.ready) setText($("#readiness"), "The codec is not running.");
  });
}

function obstacle() {
  if (!isSecureContext) return "insecure";
  return navigator.mediaDevices && window.AudioWorkletNode && window.WebAssembly ? null : "unsupported";
}

setUpTabs(studio);
setUpSettings(codec.manifest, (name) => {
  if (MICROPHONE_SETTINGS.includes(name)) studio.reopenMicrophone();
  studio.tell("adjust", callSettings());
});
setUpCall(studio);
setUpHear(studio);
ignoreDoubleClicks(studio);

if (obstacle()) {
  explain({ kind: obstacle() });
  setText($("#readiness"), "The codec is not running.");
} else {
  showLoading();
  studio.load(codec);
  refreshMicrophones();
  navigator.mediaDevices.ondevicechange = refreshMicrophones;
  addEventListener("pagehide", () => studio.stop());
  // It waits until the page's files are in the HTTP cache, from which it copies them. Where it is refused, as under
  // a self-signed certificate, the page still works.
  studio.on("loaded", () => navigator.serviceWorker?.register("service-worker.js").catch(() => {}));
}
