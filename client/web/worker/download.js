// The runtime and the model: from Cache Storage, or else downloaded, checked and put there.
// The HTTP cache is not enough: it drops large files first, and Chromium bypasses it under a self-signed certificate.

import { Fault } from "../core/fault.js";
import { hex } from "../core/invite.js";

async function digest(bytes) {
  const hash = await crypto.subtle.digest("SHA-256", bytes);
  return hex(new Uint8Array(hash, 0, 8));
}

async function download(url, size, onBytes) {
  const response = await fetch(url, { cache: "no-store" });
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const bytes = new Uint8Array(size);
  const reader = response.body.getReader();
  for (let filled = 0, piece; !(piece = await reader.read()).done; filled += piece.value.length) {
    bytes.set(piece.value, filled);
    onBytes(piece.value.length);
  }
  return bytes;
}

/**
 * The bytes of `files` by name, whose URLs are relative to `base`.
 * `kept` is false if the browser would not store them. `onProgress` gets a share from 0 to 1 while any is downloaded.
 */
export async function fetchCodec(files, base, onProgress) {
  const cache = await globalThis.caches?.open(`contextcodec model ${base}`).catch(() => null);
  const urlOf = (file) => new URL(file.url, base).href;
  const total = Object.values(files).reduce((sum, file) => sum + file.bytes, 0);
  let [done, kept] = [0, Boolean(cache)];

  async function obtain(file) {
    const stored = await cache?.match(urlOf(file));
    if (stored) {
      done += file.bytes;
      return new Uint8Array(await stored.arrayBuffer());
    }
    const bytes = await download(urlOf(file), file.bytes, (count) => onProgress((done += count) / total));
    // Each file is stored as it completes, so a link that breaks costs at most one of them.
    await cache?.put(urlOf(file), new Response(bytes)).catch(() => (kept = false));
    return bytes;
  }

  /** Peers trust the model's id, so files that were cut or swapped would garble speech without a word. */
  async function checked(file) {
    const bytes = await obtain(file);
    if ((await digest(bytes)) === file.digest) return bytes;
    await cache?.delete(urlOf(file));
    throw new Error("a file was damaged");
  }

  try {
    const contents = {};
    for (const [name, file] of Object.entries(files)) contents[name] = await checked(file);
    const wanted = Object.values(files).map(urlOf);
    for (const request of (await cache?.keys()) ?? []) {
      if (!wanted.includes(request.url)) await cache.delete(request);
    }
    return { ...contents, kept };
  } catch (error) {
    throw new Fault("download", error.message);
  }
}
