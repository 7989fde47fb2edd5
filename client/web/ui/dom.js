// Text reaches the page only through textContent, so nothing that a caller or a server sends can become markup.

export const $ = (selector, root = document) => root.querySelector(selector);

export const fromTemplate = (selector) => $(selector).content.firstElementChild.cloneNode(true);

/** Leaves equal text alone, since a screen reader announces each change to a live region. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
export const setPressed = (button, pressed) => button.setAttribute("aria-pressed", pressed);

export function formatBytes(bytes) {
  if (bytes < 1000) return `${bytes} bytes`;
  return bytes < 1e6 ? `${(bytes / 1000).toFixed(bytes < 1e4 ? 1 : 0)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}
