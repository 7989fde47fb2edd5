// Keeps the page's own files, so that a second visit downloads nothing and the page opens with no link at all.
// The runtime and the model are kept by worker/download.js, which also works where this script may not run.

const SHELL = "{{shell}}";
const PREFIX = `contextcodec page ${registration.scope} `;
const CACHE = `${PREFIX}{{assets}}`;

async function install() {
  const cache = await caches.open(CACHE);
  await cache.addAll(["./", ...SHELL]);
  await skipWaiting();
}

async function activate() {
  const older = (await caches.keys()).filter((name) => name.startsWith(PREFIX) && name !== CACHE);
  await Promise.all(older.map((name) => caches.delete(name)));
  await clients.claim();
}

/** The page names the server's model, so the server is asked first. It answers 304 when nothing has changed. */
async function page(request) {
  const cache = await caches.open(CACHE);
  const fresh = await fetch(request).catch(() => null);
  if (fresh?.ok) await cache.put("./", fresh.clone()).catch(() => {});
  if (fresh && fresh.status < 500) return fresh;
  return (await cache.match("./")) ?? fresh ?? Response.error();
}

async function asset(request) {
  return (await caches.match(request, { ignoreVary: true })) ?? fetch(request);
}

addEventListener("install", (event) => event.waitUntil(install()));
addEventListener("activate", (event) => event.waitUntil(activate()));
addEventListener("fetch", (event) => {
  const url = event.request.url.split(/[?#]/)[0];
  if (url === registration.scope) event.respondWith(page(event.request));
  else if (url.startsWith(`${registration.scope}assets/`) && !/\.(onnx|wasm)$/.test(url)) {
    event.respondWith(asset(event.request));
  }
});
