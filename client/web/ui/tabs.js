// The two views, with the keys that the ARIA pattern for tabs gives them.

import { $ } from "./dom.js";

export function setUpTabs() {
  const tabs = [...$("[role=tablist]").children];

  function select(chosen) {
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
}
