/** @param {number} count */
export const range = (count) => Array.from({ length: count }, (_, index) => index);

/** @param {readonly number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

// Math.max(...values) overflows the stack on a long list.
/** @param {readonly number[]} values */
export const largest = (values, floor = -Infinity) => values.reduce((most, value) => Math.max(most, value), floor);

/** @param {readonly number[]} values */
export const smallest = (values, top = Infinity) => values.reduce((least, value) => Math.min(least, value), top);

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/**
 * @template Item
 * @param {Iterable<Item>} items
 */
export const distinct = (items) => [...new Set(items)];

/**
 * @template Item, Key
 * @param {Iterable<Item>} items
 * @param {(item: Item) => Key} keyOf
 */
export function groupBy(items, keyOf) {
  /** @type {Map<Key, Item[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/**
 * The first and last of each run of consecutive numbers.
 * @param {readonly number[]} sorted
 */
export function runs(sorted) {
  /** @type {[number, number][]} */
  const found = [];
  for (const value of sorted) {
    const last = found.at(-1);
    if (last && last[1] === value - 1) last[1] = value;
    else found.push([value, value]);
  }
  return found;
}

/**
 * @template Value
 * @param {() => Value} make
 * @returns {() => Value}
 */
export function lazy(make) {
  /** @type {Value | undefined} */
  let value;
  return () => {
    value ??= make();
    return value;
  };
}
