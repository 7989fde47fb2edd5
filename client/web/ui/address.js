// The address bar and Back. A call has a history entry of its own, so Back first comes here, on phones too.

const [CALL, BENEATH] = ["call", "beneath the call"];

let address = location.href;

export function showAddress(url) {
  history.replaceState(history.state, "", (address = url));
}

export function holdBack() {
  if (history.state === CALL) return;
  history.replaceState(BENEATH, "", address);
  history.pushState(CALL, "", address);
}

/** `follow` gets the fragment of each link that is opened. In a call, `askToLeave` first gets what is to come after. */
export function watchAddress({ calling, follow, askToLeave }) {
  addEventListener("popstate", ({ state }) => {
    const [fragment, back] = [location.hash, state === BENEATH];
    if (!back && !calling()) return follow(fragment);
    const moved = location.href !== address;
    showAddress(address);
    if (!calling()) return history.back();
    holdBack();
    if (back || moved) askToLeave(() => back || follow(fragment));
  });
  addEventListener("beforeunload", (event) => calling() && event.preventDefault());
  follow(location.hash);
}
