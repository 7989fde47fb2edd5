// Who has which seat of a room, as in streaming/call/seats.py.

const SEATS = 8;

/** A room without datagrams numbers its streams by seat. */
export const streamOf = ({ stream, seat }) => stream ?? seat;

/** `sink` has `push(seat, speech)` and `vacate(seat)`. Speech names its stream, and needs no notice before it. */
export class Seats {
  callers = new Map();
  #sink;
  #streams = new Map(); // What the sink is playing in each seat.
  #ended = new Map(); // The last stream to end in each seat.

  constructor(sink) {
    this.#sink = sink;
  }

  receive(message) {
    const { type, seat, stream, ...fields } = message;
    if (type === "voice") {
      const number = streamOf(message);
      if (this.#ended.get(number % SEATS) === number) return;
      this.#adopt(number % SEATS, number);
      this.#sink.push(number % SEATS, fields);
    } else if (type === "joined") {
      this.callers.clear(); // The room now says who is there.
      if (message.resumed) return;
      for (const taken of [...this.#streams.keys()]) this.#vacate(taken);
      this.#ended.clear();
    } else if (type === "left" && this.callers.has(seat)) {
      this.#vacate(seat);
    } else if (type === "caller") {
      if (this.callers.has(seat) && this.callers.get(seat).session !== message.session) this.#vacate(seat);
      this.#adopt(seat, streamOf(message));
      this.callers.set(seat, message);
    }
  }

  #adopt(seat, stream) {
    if (this.#streams.get(seat) === stream) return;
    this.#vacate(seat);
    this.#streams.set(seat, stream);
    if (this.#ended.get(seat) === stream) this.#ended.delete(seat);
  }

  #vacate(seat) {
    this.callers.delete(seat);
    if (!this.#streams.has(seat)) return;
    this.#ended.set(seat, this.#streams.get(seat));
    this.#streams.delete(seat);
    this.#sink.vacate(seat);
  }
}
