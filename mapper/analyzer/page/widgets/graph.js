// A graph that pans, zooms and searches. Only what is in sight is in the page.

import { html, oncePerFrame, onResize, replace, svg } from "../dom.js";
import { clamp, largest, smallest } from "../lists.js";
import { describe } from "../model/describe.js";
import { closestIndex, follow, mark, select } from "../selection.js";
import { note, spacer, toolbar } from "./controls.js";
import { GESTURE_HINT, listen, zoomButtons } from "./gestures.js";
import { arrowheads, drawLink, drawShape, drawText } from "./scene.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Child } from "../dom.js" */
/** @import { Model } from "../model/model.js" */
/** @import { Gestures } from "./gestures.js" */
/** @import { Link, Scene, Shape } from "./scene.js" */

const MARGIN = 20;
const RULER_HEIGHT = 26;
const READABLE_SCALE = 0.85;
const SMALLEST_TEXT_SCALE = 0.35;
const LARGEST_SCALE = 3;

export class GraphView {
  /** @type {Scene} */
  #scene = { shapes: [], links: [] };
  #bounds = { left: 0, top: 0, right: 0, bottom: 0 };
  #view = { x: 0, y: 0, scale: 1 };
  #size = { width: 0, height: 0 };
  /** @type {Map<Shape | Link, SVGElement>} */
  #drawn = new Map();
  /** @type {WeakMap<Element, Shape>} */
  #shapes = new WeakMap();
  /** @type {Set<Shape>} */
  #matches = new Set();
  #matchIndex = -1;
  #content = svg("g");
  #ruler = svg("g");
  #rulerBand = svg("rect", { class: "band", width: "100%", height: 0 });
  #viewport = html(
    "div",
    { class: "viewport" },
    svg("svg", {}, arrowheads(), this.#content, this.#rulerBand, this.#ruler),
  );
  #search = html("input", { type: "search", placeholder: "Search the graph", "aria-label": "Search the graph" });
  #matchCount = note("");
  #redraw = oncePerFrame(() => this.#draw());

  /**
   * @param {Model} model
   * @param {Child[]} tools
   * @param {Child} legend
   */
  constructor(model, tools, legend) {
    /** @type {Gestures} */
    const gestures = {
      pan: (right, down) => this.#moveTo(this.#view.x + right, this.#view.y + down),
      zoom: (factor, at) => this.#zoom(factor, at),
      click: (event) => {
        const shape = this.#shapeAt(event);
        if (shape?.key || !shape?.action) select(shape?.key ?? null);
        shape?.action?.();
      },
      hover: (event) => {
        const key = this.#shapeAt(event)?.key;
        if (key) showTooltip(event, describe(model, key));
        else hideTooltip();
      },
    };
    listen(this.#viewport, gestures);
    this.#search.addEventListener("input", () => this.#find());
    this.#search.addEventListener("keydown", (event) => event.key === "Enter" && this.#nextMatch());
    this.element = html(
      "div",
      { class: "graph" },
      toolbar(
        tools,
        this.#search,
        this.#matchCount,
        spacer(),
        zoomButtons(gestures, () => this.#fit()),
      ),
      this.#viewport,
      html("footer", {}, legend, note(GESTURE_HINT)),
    );
    follow(this.element, () => this.#reveal());
    onResize(this.#viewport, () => this.#resize());
  }

  /** @param {Scene} scene */
  show(scene, keepView = false) {
    const { shapes, ruler } = scene;
    const all = [...shapes, ...(ruler ?? [])];
    this.#scene = scene;
    this.#drawn.clear();
    this.#bounds = {
      left:
        smallest(
          all.map((shape) => shape.x),
          all[0]?.x ?? 0,
        ) - MARGIN,
      right:
        largest(
          all.map((shape) => shape.x + shape.width),
          all[0]?.x ?? 0,
        ) + MARGIN,
      top:
        smallest(
          shapes.map((shape) => shape.y),
          shapes[0]?.y ?? 0,
        ) -
        MARGIN -
        (ruler ? RULER_HEIGHT : 0),
      bottom:
        largest(
          shapes.map((shape) => shape.y + shape.height),
          0,
        ) + MARGIN,
    };
    this.#match();
    if (!keepView && this.#size.width) this.#home();
    this.#redraw();
  }

  #resize() {
    const widened = this.#viewport.clientWidth !== this.#size.width;
    this.#size = { width: this.#viewport.clientWidth, height: this.#viewport.clientHeight };
    if (widened) this.#home();
    this.#draw();
  }

  /** Shows the selection, or else the graph's start, at a size that can be read. */
  #home() {
    const { left, right, top } = this.#bounds;
    const fitting = this.#size.width / (right - left);
    const scale = clamp(fitting, this.#scene.ruler ? 0.5 : READABLE_SCALE, 1);
    const [first] = this.#scene.shapes;
    const middle = first && scale > fitting && !this.#scene.ruler ? first.x + first.width / 2 : (left + right) / 2;
    this.#view = { x: this.#size.width / 2 - middle * scale, y: -top * scale, scale };
    this.#reveal();
  }

  #fittingScale() {
    const { left, right, top, bottom } = this.#bounds;
    return Math.min(1, this.#size.width / (right - left), this.#size.height / (bottom - top));
  }

  #fit() {
    const { left, right, top } = this.#bounds;
    const scale = this.#fittingScale();
    this.#view.scale = scale;
    this.#moveTo((this.#size.width - (left + right) * scale) / 2, -top * scale);
  }

  /** @param {number} factor */
  #zoom(factor, at = { x: this.#size.width / 2, y: this.#size.height / 2 }) {
    const { x, y, scale } = this.#view;
    this.#view.scale = clamp(scale * factor, Math.min(0.2, this.#fittingScale()), LARGEST_SCALE);
    const change = this.#view.scale / scale;
    this.#moveTo(at.x - (at.x - x) * change, at.y - (at.y - y) * change);
  }

  /** @type {(x: number, y: number) => void} */
  #moveTo(x, y) {
    const { left, right, top, bottom } = this.#bounds;
    const { scale } = this.#view;
    const [middleX, middleY] = [this.#size.width / 2, this.#size.height / 2];
    this.#view.x = clamp(x, middleX - right * scale, middleX - left * scale);
    this.#view.y = clamp(y, Math.min(middleY - bottom * scale, -top * scale), middleY - top * scale);
    this.#redraw();
  }

  #reveal() {
    const { shapes } = this.#scene;
    const closest = shapes[closestIndex(shapes.map((shape) => shape.key))];
    if (closest && !shapes.some((shape) => shape.key === closest.key && this.#inSight(shape, -12)))
      this.#centre(closest);
    this.#redraw();
  }

  /** @param {Shape} shape */
  #centre(shape) {
    const { left, right, top } = this.#bounds;
    const { width, height } = this.#size;
    const scale = this.#view.scale < SMALLEST_TEXT_SCALE ? READABLE_SCALE : this.#view.scale;
    const middle = (right - left) * scale <= width + 1 ? (left + right) / 2 : shape.x + shape.width / 2;
    this.#view.scale = scale;
    this.#moveTo(width / 2 - middle * scale, Math.min(-top * scale, height * 0.35 - shape.y * scale));
  }

  #match() {
    const wanted = this.#search.value.trim().toLowerCase();
    this.#matches = new Set(
      wanted ? this.#scene.shapes.filter((shape) => shape.name?.toLowerCase().includes(wanted)) : [],
    );
    this.#matchIndex = -1;
    this.#matchCount.textContent =
      wanted && (this.#matches.size ? `${this.#matches.size} found; Enter selects the next` : "none found");
  }

  #find() {
    this.#match();
    const [first] = this.#matches;
    if (first) this.#centre(first);
    this.#redraw();
  }

  #nextMatch() {
    if (!this.#matches.size) return;
    this.#matchIndex = (this.#matchIndex + 1) % this.#matches.size;
    this.#matchCount.textContent = `${this.#matchIndex + 1} of ${this.#matches.size}`;
    select([...this.#matches][this.#matchIndex].key ?? null);
  }

  /** @param {MouseEvent} event */
  #shapeAt({ target }) {
    const group = target instanceof Element ? target.closest("g") : null;
    return group ? this.#shapes.get(group) : undefined;
  }

  /** @type {(shape: Shape, margin: number) => boolean} */
  #inSight({ x, y, width, height }, margin) {
    const view = this.#view;
    const [left, top] = [view.x + x * view.scale, view.y + y * view.scale];
    const across = left < this.#size.width + margin && left + width * view.scale > -margin;
    return across && top < this.#size.height + margin && top + height * view.scale > -margin;
  }

  #draw() {
    const { x, y, scale } = this.#view;
    const { shapes, links, ruler = [] } = this.#scene;
    const near = links.filter((link) => y + link.top * scale < this.#size.height && y + link.bottom * scale > 0);
    const visible = shapes.filter((shape) => this.#inSight(shape, MARGIN));
    /** @param {Shape} shape */
    const isBackdrop = (shape) => shape.tone.includes("backdrop");
    const elements = [
      ...visible.filter(isBackdrop).map((shape) => this.#shapeElement(shape)),
      ...near.map((link) => this.#linkElement(link)),
      ...visible.filter((shape) => !isBackdrop(shape)).map((shape) => this.#shapeElement(shape)),
    ];
    const { children } = this.#content;
    if (elements.length !== children.length || elements.some((element, index) => element !== children[index])) {
      replace(this.#content, elements);
    }
    this.#content.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.#content.classList.toggle("distant", scale < SMALLEST_TEXT_SCALE);
    const bandHeight = ruler.length ? RULER_HEIGHT * Math.max(1, scale) : 0;
    this.#rulerBand.setAttribute("height", `${bandHeight}`);
    this.#ruler.setAttribute(
      "transform",
      `translate(${x} ${(bandHeight - (ruler[0]?.height ?? 0) * scale) / 2}) scale(${scale})`,
    );
    const ticks = ruler.map((shape) => this.#shapeElement(shape));
    if (this.#ruler.firstChild !== ticks[0]) replace(this.#ruler, ticks);
  }

  /** @param {Shape} shape */
  #shapeElement(shape) {
    const element = this.#drawn.get(shape) ?? drawShape(shape);
    this.#drawn.set(shape, element);
    this.#shapes.set(element, shape);
    if (this.#view.scale >= SMALLEST_TEXT_SCALE && !element.querySelector("text")) element.append(...drawText(shape));
    setClass(element, `shape ${shape.tone} ${mark(shape.key)} ${this.#matches.has(shape) ? "match" : ""}`);
    return element;
  }

  /** @param {Link} link */
  #linkElement(link) {
    const element = this.#drawn.get(link) ?? drawLink(link);
    this.#drawn.set(link, element);
    setClass(element, `link ${link.tone} ${link.keys.some(mark) ? "related" : ""}`);
    return element;
  }
}

/** @type {(element: Element, names: string) => void} */
function setClass(element, names) {
  if (element.getAttribute("class") !== names) element.setAttribute("class", names);
}
