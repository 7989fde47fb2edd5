/** Appends to an array, and drops its oldest item beyond `limit`. */
export function keepRecent(items, item, limit) {
  if (items.push(item) > limit) items.shift();
}
