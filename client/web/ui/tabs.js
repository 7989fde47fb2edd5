// The two views, with the keys that the ARIA pattern for tabs gives them. A call keeps to its own, which has Mute.

import { $ } from "./dom.js";

export function setUpTabs(studio) {
  const tabs = [...$("[role=tablist]").children];

  function select(chosen) {
    if (chosen.disabled) return;
    for (const tab of tabs) {
      tab.setAttribute("aria-selected", tab === chosen);
      tab.tabIndex = tab === chosen ? 0 : -1;
      $(`#${tab.getAttribute("aria-controls")}`).hidden = tab !== chosen;
    }
    chosen.focus();
  }

  tabs.forEach((tab, index) => {
    tab.onclick = () => select(tab);
    tab.onkeydown = (event) => {
      const target = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
      if (target === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      select(tabs.at(target % tabs.length));
    };
  });
  studio.on("change", () => {
    const hear = $("#hear-tab");
    hear.disabled = studio.activity === "call";
    hear.title = hear.disabled ? "Leave the call to record." : "";
  });
}
