// The pointer, the wheel and the keys, for anything that pans and zooms.

import { html } from "../dom.js";
import { button } from "./controls.js";
import { hideTooltip } from "./tooltip.js";

/**
 * @typedef {object} Keys
 * @property {(right: number, down: number) => void} pan Moves the content by so many pixels.
 * @property {(factor: number, at?: { x: number, y: number }) => void} zoom About a point in the element, or its middle.
 * @property {() => void} fit
 * @property {(right: number, down: number) => void} step Selects the neighbour. One of the two is 1 or -1.
 * @property {() => void} [enter]
 */
/**
 * @typedef {object} Pointer
 * @property {(event: MouseEvent) => void} click
 * @property {(event: MouseEvent) => void} hover
 * @property {boolean} [scrolls] The element has a scroll bar of its own for the wheel.
 */
/** @typedef {Keys & Pointer} Gestures */

const DRAG_PIXELS = 4;
const KEY_PIXELS = 60;
const ZOOM_STEP = 1.5;
const LINE_PIXELS = 16;

const ARROWS = new Map([
  ["ArrowLeft", [-1, 0]],
  ["ArrowRight", [1, 0]],
  ["ArrowUp", [0, -1]],
  ["ArrowDown", [0, 1]],
]);

export const GESTURE_HINT = "Drag to pan, Ctrl + wheel to zoom, Shift + arrows to select";

/** @type {(element: HTMLElement, gestures: Gestures) => void} */
export function listen(element, gestures) {
  /** @type {{ x: number, y: number } | null} */
  let pressed = null;
  let dragged = false;
  element.addEventListener("pointerdown", (event) => {
    pressed = event.button === 0 ? { x: event.clientX, y: event.clientY } : null;
    dragged = false;
  });
  element.addEventListener("pointermove", (event) => {
    if (!pressed || !event.buttons) return gestures.hover(event);
    const [right, down] = [event.clientX - pressed.x, event.clientY - pressed.y];
    if (!dragged && Math.hypot(right, down) < DRAG_PIXELS) return;
    dragged = true;
    pressed = { x: event.clientX, y: event.clientY };
    element.setPointerCapture(event.pointerId);
    hideTooltip();
    gestures.pan(right, down);
  });
  element.addEventListener("click", (event) => dragged || gestures.click(event));
  element.addEventListener("pointerleave", hideTooltip);
  element.addEventListener("wheel", (event) => onWheel(event, element, gestures), { passive: false });
  listenToKeys(element, gestures);
}

/** @type {(keys: Keys) => HTMLElement} */
export const zoomButtons = ({ zoom, fit }) =>
  html(
    "span",
    { class: "switcher" },
    button("−", () => zoom(1 / ZOOM_STEP), "Zoom out"),
    button("+", () => zoom(ZOOM_STEP), "Zoom in"),
    button("Fit", fit),
  );

/** @type {(event: MouseEvent, element: Element) => { x: number, y: number }} */
export function pointIn(event, element) {
  const { left, top } = element.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

/** @type {(event: WheelEvent, element: HTMLElement, gestures: Gestures) => void} */
function onWheel(event, element, { pan, zoom, scrolls }) {
  hideTooltip();
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : LINE_PIXELS;
  const [right, down] = [event.deltaX * pixels, event.deltaY * pixels];
  // A pinch arrives as a wheel with Ctrl held.
  if (event.ctrlKey || event.metaKey) zoom(Math.exp(-down / 250), pointIn(event, element));
  else if (scrolls && Math.abs(down) >= Math.abs(right)) return;
  else pan(-right, -down);
  event.preventDefault();
}

/** @type {(element: HTMLElement, keys: Keys) => void} */
export function listenToKeys(element, { pan, zoom, fit, step, enter }) {
  const actions = new Map([
    ["+", () => zoom(ZOOM_STEP)],
    ["=", () => zoom(ZOOM_STEP)],
    ["-", () => zoom(1 / ZOOM_STEP)],
    ["0", fit],
    ["Enter", enter],
  ]);
  element.tabIndex = 0;
  element.addEventListener("keydown", (event) => {
    const [arrow, action] = [ARROWS.get(event.key), actions.get(event.key)];
    if (!(arrow || action) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    hideTooltip();
    if (!arrow) action?.();
    else if (event.shiftKey) step(arrow[0], arrow[1]);
    else pan(-arrow[0] * KEY_PIXELS, -arrow[1] * KEY_PIXELS);
  });
}
