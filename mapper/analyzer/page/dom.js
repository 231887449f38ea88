// Elements are built here, never parsed from strings, so a model's names stay text.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes A function is a listener for the event of its name.
 * @param {(Child | Child[])[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function replace(element, ...children) {
  const refocus = holdFocus(element);
  element.replaceChildren();
  fill(element, {}, children);
  refocus();
}

/**
 * For an area that is about to be built anew. The result moves the focus to the like of the control that had it, or
 * else to the area, so that the keyboard does not have to start again from the top of the page.
 * @param {Element} area
 */
export function holdFocus(area) {
  const focused = document.activeElement;
  if (!focused || focused === area || !area.contains(focused)) return () => {};
  /** @param {Element} each */
  const nameOf = (each) => each.getAttribute("aria-label") ?? each.textContent;
  const name = nameOf(focused);
  return () => {
    const like = [...area.querySelectorAll(focused.tagName)].find((each) => nameOf(each) === name);
    if (!like) area.setAttribute("tabindex", area.getAttribute("tabindex") ?? "-1");
    /** @type {HTMLElement} */ (like ?? area).focus({ preventScroll: true });
  };
}

/**
 * Calls `draw` whenever the element has a new size on the page, starting with its first.
 * @param {Element} element
 * @param {() => void} draw
 */
export function onResize(element, draw) {
  new ResizeObserver(() => element.clientWidth > 0 && draw()).observe(element);
}

/**
 * A function that runs `draw` before the next frame, however often it is called until then.
 * @param {() => void} draw
 */
export function oncePerFrame(draw) {
  let waiting = false;
  return () => {
    if (waiting) return;
    waiting = true;
    requestAnimationFrame(() => {
      waiting = false;
      draw();
    });
  };
}

/** @param {unknown} error */
export function errorMessage(error) {
  return html("p", { class: "message error", role: "alert" }, error instanceof Error ? error.message : String(error));
}

/**
 * @template {Element} Filled
 * @param {Filled} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}
