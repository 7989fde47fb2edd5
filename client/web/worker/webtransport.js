// One WebTransport session, of which only the datagrams are used.

const OPENING_MS = 25_000;
const MAX_AGE_MS = 400; // Speech that the browser's congestion control holds for longer is stale.
const [MAX_OUTGOING, MAX_INCOMING] = [64, 256]; // Datagrams. Chromium holds only one unless told.
const BACKLOG = 8; // A busy worker sends more than this at once, so it counts only if it has stood for a while.

/** `owner` has `opened()`, `receive(bytes)` and `closed()`. After `close`, it hears nothing more. */
export class Session {
  #transport = null;
  #writer = null;
  #writing = []; // The time of each write that is not yet done. Firefox's `desiredSize` allows only one.
  #owner;

  static supported = typeof WebTransport === "function";

  constructor(base, offer, owner) {
    this.#owner = owner;
    const watchdog = setTimeout(() => this.open || this.#end(), OPENING_MS);
    this.#run(base, offer)
      .catch(() => {}) // Whatever the reason, the call has its WebSocket.
      .then(() => (clearTimeout(watchdog), this.#end()));
  }

  get open() {
    return this.#writer !== null;
  }

  /** False if it did not leave. */
  send(bytes) {
    const [now, waiting] = [performance.now(), this.#writing.length];
    if (!this.open || waiting >= (now - this.#writing[0] > MAX_AGE_MS ? BACKLOG : MAX_OUTGOING)) return false;
    const written = () => this.#writing.shift();
    this.#writing.push(now);
    this.#writer.write(bytes).then(written, written);
    return true;
  }

  close() {
    const transport = this.#transport;
    this.#owner = this.#writer = this.#transport = null;
    transport?.close();
  }

  async #run(base, { host, port, path, hashes }) {
    const name = host?.includes(":") ? `[${host}]` : (host ?? new URL(base).hostname);
    const serverCertificateHashes = hashes.map((hash) => ({ algorithm: "sha-256", value: hash.slice() }));
    const transport = (this.#transport = new WebTransport(`https://${name}:${port}${path}`, { serverCertificateHashes }));
    const closed = transport.closed.catch(() => {});
    await transport.ready;
    if (!this.#owner) return;
    const { datagrams } = transport;
    datagrams.outgoingMaxAge = MAX_AGE_MS;
    const limit = "outgoingMaxBufferedDatagrams" in datagrams ? "MaxBufferedDatagrams" : "HighWaterMark";
    [datagrams[`outgoing${limit}`], datagrams[`incoming${limit}`]] = [MAX_OUTGOING, MAX_INCOMING];
    this.#writer = (datagrams.writable ?? datagrams.createWritable()).getWriter(); // Safari has only the second.
    this.#owner.opened();
    await Promise.race([closed, this.#read(datagrams.readable.getReader())]);
  }

  async #read(reader) {
    for (let next; !(next = await reader.read()).done; ) this.#owner?.receive(next.value);
  }

  #end() {
    const owner = this.#owner;
    this.close();
    owner?.closed();
  }
}
