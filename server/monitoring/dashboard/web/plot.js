// One panel: lines over the last minutes, and a legend with their values now or under the pointer.

import { $, duration, element, number, shape } from "./dom.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [40, 4, 8, 18];

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

export class Plot {
  #spec;
  #figure = $("#panel").content.firstElementChild.cloneNode(true);
  #svg = $("svg", this.#figure);
  #points = [];
  #mark = null;
  #pointer = null;

  /** `spec.lines` has, by name, each line's value at a point. */
  constructor(parent, spec) {
    this.#spec = spec;
    this.#figure.id = spec.id;
    $("h3", this.#figure).textContent = this.#svg.ariaLabel = spec.title;
    $(".note", this.#figure).textContent = spec.note;
    $(".empty", this.#figure).textContent = spec.empty ?? "";
    $(".source", this.#figure).textContent = $(".source", this.#figure).dataset.source = spec.source;
    parent.append(this.#figure);
    const point = (x) => ((this.#pointer = x), this.#draw());
    this.#svg.onpointermove = (event) => point(event.clientX - this.#svg.getBoundingClientRect().left);
    this.#svg.onpointerleave = () => point(null);
    new ResizeObserver(() => this.#draw()).observe(this.#svg);
  }

  show(points, deadlineMs) {
    [this.#points, this.#mark] = [points, this.#spec.deadline ? deadlineMs : null];
    this.#draw();
  }

  #draw() {
    const [points, { width, height }] = [this.#points, this.#svg.getBoundingClientRect()];
    if (!points.length || !width) return;
    const lines = Object.entries(this.#spec.lines);
    const values = lines.map(([, read]) => points.map((point) => read(point) ?? null));
    const now = points.at(-1).time;
    const span = Math.max(60, now - points[0].time);
    const top = roundUp(Math.max(this.#spec.least, 1.1 * Math.max(this.#mark, ...values.flat())));
    const x = (time) => width - RIGHT - ((now - time) / span) * (width - LEFT - RIGHT);
    const y = (value) => TOP + (1 - value / top) * (height - TOP - BOTTOM);
    const rule = (value, kind) => shape("path", { class: kind, d: `M${LEFT} ${y(value)}H${width - RIGHT}` });
    const label = (atX, atY, text, kind) => shape("text", { x: atX, y: atY, class: kind }, text);

    const shapes = [0, top / 2, top].flatMap((value) => [
      rule(value, "grid"),
      label(LEFT - 6, y(value) + 4, value.toLocaleString("en", { notation: "compact" }), "end"),
    ]);
    shapes.push(label(LEFT, height - 2, `${duration(span)} ago`, ""), label(width - RIGHT, height - 2, "now", "end"));
    for (const [index, line] of [...values.entries()].reverse()) {
      const step = (value, at) => `${(line[at - 1] ?? null) === null ? "M" : "L"}${x(points[at].time)} ${y(value)}h0`;
      const d = line.map((value, at) => (value === null ? "" : step(value, at)));
      shapes.push(shape("path", { class: `line c${index}`, d: d.join("") }));
    }
    if (this.#mark) {
      const text = `${this.#mark} ms ${this.#spec.deadline}`;
      shapes.push(rule(this.#mark, "mark"), label(LEFT + 2, y(this.#mark) - 4, text, "mark"));
    }
    const under = this.#pointer === null ? -1 : points.findIndex((point) => x(point.time) >= this.#pointer);
    if (under >= 0) shapes.push(shape("path", { class: "cursor", d: `M${x(points[under].time)} ${TOP}V${y(0)}` }));
    this.#svg.replaceChildren(...shapes);

    $(".empty", this.#figure).hidden = values.flat().some((value) => value !== null);
    this.#figure.classList.toggle("over", this.#spec.deadline === "deadline" && values.at(-1).at(-1) > this.#mark);
    const entry = ([name], index) =>
      element("div", `c${index}`, element("dt", "", name), element("dd", "", number(values[index].at(under))));
    $(".legend", this.#figure).replaceChildren(...lines.map(entry));
  }
}
