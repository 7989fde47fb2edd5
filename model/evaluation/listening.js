// Runs the listening page. It follows listening_votes.js in one script, since a page on disk cannot import.

const $ = (id) => document.getElementById(id);
const test = JSON.parse($("test").textContent);
const trials = JSON.parse(atob(test.key));
const [playA, playReference, playB] = ["play-a", "play-reference", "play-b"].map($);
const voteButtons = ["vote-a", "vote-none", "vote-b"].map($);
// Pages on disk may all share one storage. This entry names the current listener, whose own entry is below it.
const STORE = `listening/${test.id}${location.pathname}`;

// Never put in the document, where its source could be compared with the reference's.
const player = new Audio();
let playing = null;
let session = restore();

function load(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function restore() {
  const listener = load(STORE);
  return listener === null ? null : load(`${STORE}/${listener}`);
}

function save() {
  try {
    if (session) localStorage.setItem(`${STORE}/${session.listener}`, JSON.stringify(session));
    localStorage.setItem(STORE, JSON.stringify(session?.listener ?? null));
  } catch {
    $("problem").textContent = "This browser is not saving your votes. Finish and download them before you leave.";
  }
}

function show() {
  stop();
  const view = !session ? "welcome" : session.finished ? "results" : "trial";
  for (const id of ["welcome", "trial", "results"]) $(id).hidden = id !== view;
  $("tally").replaceChildren();
  ({ welcome: showWelcome, trial: showTrial, results: showResults })[view]();
}

function showWelcome() {
  $("welcome").reset();
  $("listener").focus();
}

function showTrial() {
  $("place").textContent = `Trial ${session.choices.length + 1} of ${trials.length}`;
  $("progress").value = session.choices.length;
  $("early").open = false;
  for (const button of [playA, playReference, playB]) button.classList.remove("heard");
  offerVote();
  playA.focus();
}

function offerVote() {
  const ready = [playA, playB].every((button) => button.classList.contains("heard"));
  for (const button of voteButtons) button.disabled = !ready;
  $("prompt").textContent = ready ? "Which sounds better?" : "Play A and B to the end, then vote.";
}

function showResults() {
  $("summary").textContent = `Results for ${session.listener}: ${session.choices.length} of ${trials.length} trials`;
  for (const { pair, first, second, neither, p } of tally(unblind(trials, session))) {
    const row = $("tally").insertRow();
    const cells = [pair.join(" vs "), first, second, neither, p < 0.001 ? "<0.001" : p.toFixed(3)];
    for (const text of cells) row.insertCell().textContent = text;
  }
  $("download").disabled = !session.choices.length;
  $("summary").focus();
}

function stop() {
  player.pause();
  playing?.classList.remove("playing");
  playing = null;
}

function play(button) {
  stop();
  const { index, a } = session.steps[session.choices.length];
  const { reference, sounds } = trials[index];
  player.src = test.sounds[button === playReference ? reference : sounds[button === playA ? a : 1 - a]];
  playing = button;
  button.classList.add("playing");
  player.play().catch((error) => {
    // A sound that is interrupted by the next one aborts.
    if (error.name !== "AbortError") $("problem").textContent = `The sound cannot be played: ${error.message}`;
  });
}

function advance() {
  save();
  show();
}

player.onended = () => {
  playing?.classList.add("heard");
  stop();
  offerVote();
};

for (const button of [playA, playReference, playB]) button.onclick = () => play(button);

for (const button of voteButtons) {
  button.onclick = () => {
    session.finished = session.choices.push(button.value) === trials.length;
    advance();
  };
}

$("welcome").onsubmit = (event) => {
  event.preventDefault();
  const listener = $("listener").value.trim();
  session = load(`${STORE}/${listener}`) ?? { listener, steps: schedule(trials), choices: [], finished: false };
  advance();
};

$("finish").onclick = () => {
  session.finished = true;
  advance();
};

$("next").onclick = () => {
  session = null;
  advance();
};

$("download").onclick = () => {
  const text = csv(unblind(trials, session).map((vote) => ({ test: test.id, ...vote })));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = `votes-${test.id}-${session.listener.replace(/[^\p{L}\p{N}]+/gu, "_")}.csv`;
  link.click();
};

addEventListener("keydown", (event) => {
  if ($("trial").hidden || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const buttons = [playA, playReference, playB, ...voteButtons];
  buttons.find((button) => button.getAttribute("aria-keyshortcuts") === event.key.toLowerCase())?.click();
});

// A second tab follows the first, or it would overwrite its votes.
addEventListener("storage", (event) => {
  if (!event.key?.startsWith(STORE)) return;
  session = restore();
  show();
});

show();
