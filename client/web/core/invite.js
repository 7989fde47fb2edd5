// A call's link, as in streaming/call/invite.py. Its secrets are in the fragment, which a browser sends to no server.

export const ECHO = "echo";
const ROUTE_LENGTH = 8;
// The page comes from the server that made the key, so it may know the key's form, as other clients may not.
const FORMS = { room: /^([0-9a-f]{32}|echo)$/, key: /^[0-9a-f]+-[0-9a-f]{32}(-\d+)?$/, pin: /^[0-9a-f]{32}$/ };

export const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
export const randomId = () => hex(crypto.getRandomValues(new Uint8Array(16)));

/** Each field is null where the fragment has none. A damaged link gives only its token. */
export function readFragment(fragment) {
  const fields = new URLSearchParams(fragment.replace(/^#/, ""));
  const [room, key, pin, token] = ["room", "key", "pin", "token"].map((name) => fields.get(name));
  const malformed = Object.entries(FORMS).some(([name, form]) => fields.has(name) && !form.test(fields.get(name)));
  const damaged = malformed || (fragment.length > 1 && (room ?? pin ?? token) === null);
  return damaged ? { room: null, key: null, pin: null, token, damaged } : { room, key, pin, token, damaged };
}

export function pageUrl(base, invite) {
  const fields = Object.keys(FORMS).flatMap((name) => (invite[name] ? [[name, invite[name]]] : []));
  return fields.length ? `${base}#${new URLSearchParams(fields)}` : base;
}

export const socketUrl = (base, room) => `${base.replace(/^http/, "ws")}v1/rooms/${room.slice(0, ROUTE_LENGTH)}`;
