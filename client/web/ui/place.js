// A caller's place in a room. The tab remembers it, so that the room knows them after a reload: a locked room lets them
// back in, and a host's mute or removal still holds.

import { ECHO, randomId } from "../core/invite.js";

const generation = (key) => key.split("-")[2];
const entry = (room) => `contextcodec room ${room}`;

export function recallPlace(room) {
  try {
    return JSON.parse(sessionStorage.getItem(entry(room)));
  } catch {
    return null; // Storage is blocked, so each visit is a new caller's.
  }
}

export class Place {
  /** This caller has replaced the link. */
  relinked = false;
  #retired = null;
  #kept;
  #left = false;
  #unlock = () => {};

  constructor(room, key) {
    const fresh = { caller: randomId(), key, keyEnds: 0 };
    let kept = recallPlace(room) ?? fresh;
    // Another key is a new invitation, also for one who was removed.
    if (key && key !== kept.key) kept = { ...kept, key, keyEnds: 0, ticket: null, ...(kept.removed && fresh) };
    [this.room, this.#kept] = [room, kept];
    this.#claim(fresh);
  }

  get caller() {
    return this.#kept.caller;
  }

  get key() {
    return this.#kept.key;
  }

  /** Whether the key is known to admit anyone. */
  get shareable() {
    return Date.now() < this.#kept.keyEnds;
  }

  get replaced() {
    return this.#kept.keyEnds === null;
  }

  /** For the first `join`. */
  get terms() {
    const { caller, key, ticket, rules } = this.#kept;
    return { room: this.room, caller, key: this.shareable ? key : (ticket ?? key), rules: rules && Uint8Array.from(rules) };
  }

  takeStanding({ host, ticket, key, key_s: keyS, rules }, withToken) {
    if (key && this.#retired) [this.relinked, this.#retired] = [generation(key) !== generation(this.#retired), null];
    this.#keep({
      ...{ ticket, needsToken: host && withToken, removed: false },
      ...(rules && { rules: [...rules] }),
      ...(key && { key, keyEnds: Date.now() + 1000 * keyS }),
      ...(key === "" && { keyEnds: null }),
    });
  }

  /** The key is not shared from now on, unless a standing says that it holds. */
  retireKey() {
    this.#retired = this.key;
    this.#keep({ keyEnds: 0 });
  }

  noteRemoval() {
    this.#keep({ removed: true });
  }

  leave() {
    this.#left = true;
    this.#unlock();
  }

  /** A duplicated tab has a copy of the storage. If the first is in the call, this one must not take its seat. */
  #claim(fresh) {
    const hold = (lock) => {
      if (this.#left) return;
      if (lock) return new Promise((resolve) => (this.#unlock = resolve));
      this.#kept = { ...fresh, caller: randomId(), rules: this.#kept.rules };
      this.#claim(fresh);
    };
    navigator.locks?.request(this.caller, { ifAvailable: true }, hold).catch(() => {});
  }

  #keep(changes) {
    Object.assign(this.#kept, changes);
    try {
      if (this.room !== ECHO) sessionStorage.setItem(entry(this.room), JSON.stringify(this.#kept));
    } catch {
      // As above.
    }
  }
}
