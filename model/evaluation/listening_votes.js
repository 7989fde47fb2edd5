// A listener's schedule, and the sums and the file made from their votes. Nothing here touches the page.

function shuffled(items) {
  const left = [...items];
  return items.map(() => left.splice(Math.floor(Math.random() * left.length), 1)[0]);
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return [...groups.values()];
}

/** The trials in a random order, each as its index and `a`, which of its two codecs is played as A. */
function schedule(trials) {
  const steps = [];
  for (const pair of grouped(shuffled([...trials.keys()]), (index) => `${trials[index].codecs}`)) {
    // Alternating in this order balances the pair's sides in each condition, as well as over all of them.
    const byCondition = grouped(pair, (index) => trials[index].condition).flat();
    const first = Math.round(Math.random());
    steps.push(...byCondition.map((index, place) => ({ index, a: (first + place) % 2 })));
  }
  return shuffled(steps);
}

/** A session's votes, with the codecs named. */
function unblind(trials, { listener, steps, choices }) {
  return choices.map((choice, place) => {
    const { index, a } = steps[place];
    const { clip, condition, codecs, lufs } = trials[index];
    const [codec_a, codec_b] = [codecs[a], codecs[1 - a]];
    const preferred = { A: codec_a, B: codec_b, none: "" }[choice];
    return { listener, trial: place + 1, clip, condition, codec_a, codec_b, choice, preferred, lufs };
  });
}

/** The exact two-sided p-value of a split of votes, if each side were as likely as the other. */
function signTest(wins, losses) {
  const count = wins + losses;
  let tail = 0;
  for (let k = 0, chance = 0.5 ** count; k <= Math.min(wins, losses); k++) {
    tail += chance;
    chance *= (count - k) / (k + 1);
  }
  return Math.min(1, 2 * tail);
}

function tally(votes) {
  const pairOf = (vote) => [vote.codec_a, vote.codec_b].sort();
  const rows = grouped(votes, (vote) => `${pairOf(vote)}`).map((own) => {
    const pair = pairOf(own[0]);
    const [first, second, neither] = [...pair, ""].map((name) => own.filter((vote) => vote.preferred === name).length);
    return { pair, first, second, neither, p: signTest(first, second) };
  });
  return rows.sort((one, other) => `${one.pair}`.localeCompare(`${other.pair}`));
}

/** An apostrophe keeps a spreadsheet from running text as a formula. Some start a new cell at a semicolon or tab. */
function csvCell(value) {
  if (typeof value === "number") return value;
  return `"${value.replace(/(^|[;\t\r\n])(?=[\s"]*[-=+@－＝＋＠])/g, "$1'").replaceAll('"', '""')}"`;
}

/** Excel reads a file as UTF-8 only if it starts with a byte order mark. */
function csv(rows) {
  const lines = [Object.keys(rows[0]), ...rows.map((row) => Object.values(row).map(csvCell))];
  return `\ufeff${lines.map((cells) => `${cells.join(",")}\r\n`).join("")}`;
}
