// An answer's sentences, with links to what they name.

import { html } from "../dom.js";
import { parameters } from "../location.js";
import { select } from "../selection.js";
import { withCode } from "../widgets/controls.js";

/** @import { Shown } from "../frame.js" */
/** @import { Answer, Link, Text } from "./answers.js" */

/** @type {(shown: Shown, answer: Answer) => HTMLElement} */
export function lead(shown, { answer }) {
  const parts = answer.parts.flatMap((part) => (typeof part === "string" ? withCode(part) : link(shown, part)));
  return html("p", { class: "lead" }, parts);
}

/** @type {(shown: Shown, text: Text) => (string | HTMLElement)[]} */
export const linked = (shown, { parts }) => parts.map((part) => (typeof part === "string" ? part : link(shown, part)));

/** @param {Text} text */
export const plainText = ({ parts }) => parts.map((part) => (typeof part === "string" ? part : part.name)).join("");

/**
 * Selects what it names, after opening its dump if that is another.
 * @type {(shown: Shown, link: Link) => string | HTMLElement}
 */
export function link({ entry, entries }, { name, key, digest }) {
  const dump = [entry, ...entries].find((each) => each.digest === digest);
  if (!key || !dump) return name;
  const target = new URLSearchParams({ dump: dump.name, pane: parameters().get("pane") ?? "ask", select: key });
  /** @param {MouseEvent} event */
  function click(event) {
    // A table's row would select its own subject instead.
    event.stopPropagation();
    if (dump !== entry || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    select(key);
  }
  const title = dump === entry ? null : `In ${dump.name}`;
  return html("a", { class: "mention", href: `#${target}`, title, click }, html("bdi", {}, name));
}
