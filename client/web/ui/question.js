// Asks before a step that cannot be taken back. Unlike the browser's own box, it leaves the page running.

import { $, setText } from "./dom.js";

/** Calls `agreed` on a yes. A new question takes the place of one that is open. */
export function ask(title, text, yes, agreed) {
  setText($("#question-title"), title);
  setText($("#question-text"), text);
  setText($("#yes"), yes);
  $("#question form").onsubmit = ({ submitter }) => void (submitter === $("#yes") && agreed());
  if (!$("#question").open) $("#question").showModal();
}

export const withdrawQuestion = () => $("#question").close();
