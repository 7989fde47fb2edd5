/** Something that the caller is told about. `kind` picks the explanation, and the message adds the particulars. */
export class Fault extends Error {
  constructor(kind, message = "") {
    super(message);
    this.kind = kind;
  }
}

/**
 * The fault for a close code that ends a call. `seated` says that the caller was in the room just then, and the rest
 * is what the caller came with: `invited` by a link, and a `key` or a `token`.
 */
export function refusal(code, reason, { seated, invited, key, token }) {
  if (code === 4003) return new Fault(key || (invited && !token) ? "badLink" : token ? "wrongToken" : "token");
  if (code === 4007) return new Fault(seated ? "unseated" : "full");
  if (code === 4010) return new Fault(reason.includes("replaced") ? "relinked" : "expired");
  const kind = { 4009: "replaced", 4012: "removed", 4013: "locked" }[code];
  return kind ? new Fault(kind) : new Fault([4001, 4002].includes(code) ? "outdated" : "refused", reason);
}
