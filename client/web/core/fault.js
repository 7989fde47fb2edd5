/** Something that the caller is told about. `kind` picks the explanation, and the message adds the particulars. */
export class Fault extends Error {
  constructor(kind, message = "") {
    super(message);
    this.kind = kind;
  }
}
