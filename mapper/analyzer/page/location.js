// The URL's fragment holds the dump, the panes, their settings and the selection.

/** @typedef {{ newStep: boolean }} How */
/** @typedef {{ name: string, get(): string | null, set(value: string | null, how?: How): void }} Setting */

export const parameters = () => new URLSearchParams(location.hash.slice(1));

let arrangement = withoutSelection();

/**
 * Null removes a parameter. The browser's Back button undoes each `newStep`.
 * @param {Record<string, string | null>} changes
 */
export function remember(changes, { newStep } = { newStep: true }) {
  const next = parameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) next.delete(name);
    else next.set(name, value);
  }
  const fragment = `#${next.toString().replaceAll("%3A", ":").replaceAll("%2F", "/")}`;
  if (fragment !== location.hash) history[newStep ? "pushState" : "replaceState"](null, "", fragment);
  arrangement = withoutSelection();
}

/**
 * Listens for Back, Forward and an edited URL.
 * @param {(onlySelection: boolean) => void} listener
 */
export function onNavigation(listener) {
  addEventListener("popstate", () => {
    const before = arrangement;
    arrangement = withoutSelection();
    listener(arrangement === before);
  });
}

function withoutSelection() {
  const rest = parameters();
  rest.delete("select");
  return rest.toString();
}

/**
 * The changes that remove every parameter whose name passes the test.
 * @param {(name: string) => boolean} test
 */
export const without = (test) => Object.fromEntries([...parameters().keys()].filter(test).map((name) => [name, null]));

/** @type {(name: string) => Setting} */
export const setting = (name) => ({
  name,
  get: () => parameters().get(name),
  set: (value, how) => remember({ [name]: value }, how),
});
