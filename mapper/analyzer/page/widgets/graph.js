// A graph that pans, zooms and searches. Only what is in sight is in the page.

import { html, oncePerFrame, onResize, replace, svg } from "../dom.js";
import { clamp, largest, smallest } from "../lists.js";
import { fusedNames } from "../model/counterparts.js";
import { describe } from "../model/describe.js";
import { closestIndex, follow, mark, select, selection } from "../selection.js";
import { button, note, searchBox, spacer, toolbar } from "./controls.js";
import { GESTURE_HINT, listen, zoomButtons } from "./gestures.js";
import { isStop, neighbour } from "./graph_cursor.js";
import { keptView } from "./kept_view.js";
import { arrowheads, drawLink, drawShape, drawText } from "./scene.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Child } from "../dom.js" */
/** @import { Context } from "../frame.js" */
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
    { class: "viewport", role: "application", "aria-label": "Graph" },
    svg("svg", {}, arrowheads(), this.#content, this.#rulerBand, this.#ruler),
  );
  /** @type {Shape | undefined} Where the keyboard is. */
  #cursor;
  #model;
  #search;
  #kept;
  #matchCount = note("");
  #redraw = oncePerFrame(() => this.#draw());

  /**
   * @param {Context} context
   * @param {Child[]} tools
   * @param {Child} legend
   */
  constructor({ model, setting, reset }, tools, legend) {
    this.#model = model;
    this.#search = searchBox("Search the graph", setting("search"), () => this.#find());
    this.#kept = keptView(setting("view"), 3, this.#viewport);
    /** @type {Gestures} */
    const gestures = {
      pan: (right, down) => {
        this.#moveTo(this.#view.x + right, this.#view.y + down);
        this.#keep();
      },
      zoom: (factor, at) => this.#zoom(factor, at),
      fit: () => this.#fit(),
      step: (right, down) => this.#step(right, down),
      enter: () => {
        const at = this.#current();
        this.#cursor = at;
        (at?.key ? this.#scene.shapes.find((each) => each.key === at.key && each.action) : at)?.action?.();
      },
      click: (event) => {
        const shape = this.#shapeAt(event);
        this.#cursor = shape && isStop(shape) ? shape : undefined;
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
    this.#search.addEventListener("keydown", (event) => event.key === "Enter" && this.#nextMatch());
    this.element = html(
      "div",
      { class: "graph" },
      toolbar(tools, this.#search, this.#matchCount, spacer(), zoomButtons(gestures), button("Reset settings", reset)),
      this.#viewport,
      html("footer", {}, legend, note(GESTURE_HINT)),
    );
    follow(this.element, () => {
      if (this.#cursor?.key !== selection.key) this.#cursor = undefined;
      this.#reveal();
    });
    onResize(this.#viewport, () => this.#resize());
  }

  /** @param {Scene} scene */
  show(scene, keepView = false) {
    const { shapes, ruler } = scene;
    const all = [...shapes, ...(ruler ?? [])];
    this.#scene = scene;
    this.#drawn.clear();
    this.#cursor = shapes.find((shape) => isStop(shape) && shape.x === this.#cursor?.x && shape.y === this.#cursor.y);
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
    const selected = this.#scene.shapes.some((shape) => shape.key === selection.key && this.#inSight(shape, 0));
    this.#size = { width: this.#viewport.clientWidth, height: this.#viewport.clientHeight };
    if (widened) this.#home();
    // In a small window, the properties open over what was just selected.
    else if (selected) this.#reveal();
    this.#draw();
  }

  /** The URL has the scale, and the point of the scene that lies at the middle of the top edge. */
  #keep() {
    const { x, y, scale } = this.#view;
    this.#kept.keep([scale, (this.#size.width / 2 - x) / scale, -y / scale].map((each) => Number(each.toFixed(4))));
  }

  /** Shows what the URL has, or the selection, or else the graph's start, at a size that can be read. */
  #home() {
    const kept = this.#kept.read();
    if (kept) {
      const [scale, x, y] = kept.numbers;
      this.#view.scale = this.#allowedScale(scale);
      this.#moveTo(this.#size.width / 2 - x * this.#view.scale, -y * this.#view.scale);
      if (!kept.current) this.#reveal();
      return;
    }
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

  /** @param {number} scale */
  #allowedScale(scale) {
    return clamp(scale, Math.min(0.2, this.#fittingScale()), LARGEST_SCALE);
  }

  #fit() {
    const { left, right, top } = this.#bounds;
    const scale = this.#fittingScale();
    this.#view.scale = scale;
    this.#moveTo((this.#size.width - (left + right) * scale) / 2, -top * scale);
    this.#keep();
  }

  /** @param {number} factor */
  #zoom(factor, at = { x: this.#size.width / 2, y: this.#size.height / 2 }) {
    const { x, y, scale } = this.#view;
    this.#view.scale = this.#allowedScale(scale * factor);
    const change = this.#view.scale / scale;
    this.#moveTo(at.x - (at.x - x) * change, at.y - (at.y - y) * change);
    this.#keep();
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
    if (this.#kept.read()) this.#keep();
    this.#redraw();
  }

  /** The keyboard's box, or else the selection's. */
  #current() {
    const stops = this.#scene.shapes.filter(isStop);
    return this.#cursor ?? stops[closestIndex(stops.map((shape) => shape.key))];
  }

  /** @type {(right: number, down: number) => void} */
  #step(right, down) {
    const { shapes } = this.#scene;
    const from = this.#current();
    const to = from
      ? neighbour(shapes, from, right, down)
      : shapes.find((each) => isStop(each) && this.#inSight(each, 0));
    if (!to) return;
    this.#cursor = to;
    if (!this.#inSight(to, -12)) this.#centre(to);
    if (to.key) select(to.key, { newStep: false });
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
    /** @param {Shape} shape */
    const matches = ({ name, key }) =>
      name !== undefined && [name, ...fusedNames(this.#model, key)].some((each) => each.toLowerCase().includes(wanted));
    this.#matches = new Set(wanted ? this.#scene.shapes.filter(matches) : []);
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
    const states = [mark(shape.key), this.#matches.has(shape) && "match", shape === this.#cursor && "cursor"];
    setClass(element, ["shape", shape.tone, ...states].filter(Boolean).join(" "));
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
