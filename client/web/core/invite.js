// A call's link, as in streaming/call/invite.py. Its secrets are in the fragment, which a browser sends to no server.

export const ECHO = "echo";
const ROUTE_LENGTH = 8;

export const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
export const randomId = () => hex(crypto.getRandomValues(new Uint8Array(16)));

/** `room`, `key` and `token` are null where the fragment has none. */
export function readFragment(fragment) {
  const fields = new URLSearchParams(fragment.replace(/^#/, ""));
  const [room, token] = [fields.get("room"), fields.get("token")];
  const damaged = room === null ? token === null && fragment.length > 1 : !/^([0-9a-f]{32}|echo)$/.test(room);
  return { room: damaged ? null : room, key: fields.get("key"), token, damaged };
}

export const pageUrl = (base, { room, key }) =>
  room ? `${base}#${new URLSearchParams(key ? { room, key } : { room })}` : base;
export const socketUrl = (base, room) => `${base.replace(/^http/, "ws")}v1/rooms/${room.slice(0, ROUTE_LENGTH)}`;
