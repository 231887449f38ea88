// The Ask pane: ready questions, and free text if the server has an endpoint.

import { errorMessage, html, replace } from "../dom.js";
import { chosen, dropdown, note, switcher, toolbar } from "../widgets/controls.js";
import { loadAnswer, loadEndpoint, loadQuestions } from "./answers.js";
import { chatCard } from "./chat.js";
import { tables } from "./tables.js";
import { lead } from "./text.js";

/** @import { Context, Pane } from "../frame.js" */
/** @import { Entry } from "../resources.js" */
/** @import { Choice } from "../widgets/controls.js" */
/** @import { Question } from "./answers.js" */
/** @typedef {{ name: string, digest: string | null }} File */

const NO_OTHER =
  "No other compile is here. Compile the model with another --strategy or --ip into the same folder, and analyze that.";

/** @type {Pane} */
export async function askPane(context) {
  const [questions, endpoint] = await Promise.all([loadQuestions(), loadEndpoint()]);
  const setting = context.setting("question");
  /** @type {Choice[]} */
  const choices = questions.map(({ query, text }) => [query, text]);
  const heading = html("div", { class: "asked" });
  const sentences = html("div", { class: "said", "aria-live": "polite" });
  const figures = html("div", { class: "said" });
  const area = html("section", { class: "answer", "aria-label": "Answer" }, heading, sentences, figures);
  let asks = 0;

  /** Only the answer is drawn again, so the focus stays on the control that asked. */
  function pose() {
    const question = questions.find(({ query }) => query === chosen(setting, choices)) ?? questions[0];
    const files = filesFor(context, question);
    const file = context.setting(question.takes ?? "none");
    /** @type {Choice[]} */
    const names = files.map(({ name }) => [name, name]);
    const answer = () =>
      show(question, files.length ? files.find(({ name }) => name === chosen(file, names)) : undefined);
    const label = question.takes === "other" ? "Compared with" : "Rates";
    const picker = files.length > 0 && toolbar(html("b", {}, label), dropdown(label, file, names, answer));
    replace(heading, html("h2", {}, question.text), picker);
    return answer();
  }

  /** @type {(question: Question, file: File | undefined) => Promise<void>} */
  async function show(question, file) {
    const number = ++asks;
    area.setAttribute("aria-busy", "true");
    const lacksOther = question.takes === "other" && !file;
    const answer = lacksOther
      ? null
      : await loadAnswer(context.model, question.query, file?.digest).catch(errorMessage);
    if (number !== asks) return;
    if (answer === null || answer instanceof HTMLElement) {
      replace(sentences, answer ?? html("p", { class: "notice" }, NO_OTHER));
      replace(figures);
    } else {
      replace(sentences, lead(context, answer), note(answer.note));
      /** @param {string} name */
      const setting = (name) => context.setting(`${question.query}.${name}`);
      replace(figures, tables(context, answer, setting));
    }
    area.removeAttribute("aria-busy");
  }

  await pose();
  const hint = "To ask in your own words, start mapper analyze with --chat-url and --chat-model.";
  const ready = html(
    "div",
    { class: "questions" },
    switcher("Questions", setting, choices, pose),
    !endpoint && note(hint),
  );
  return html(
    "div",
    { class: "sheet ask" },
    endpoint && chatCard(context, endpoint),
    html("div", { class: "ready" }, ready, area),
  );
}

/**
 * What the question can be asked with, the default first.
 * @type {(context: Context, question: Question) => File[]}
 */
function filesFor({ entry, entries }, { takes }) {
  if (takes === "samples") return entry.samples.length ? [{ name: "Simulated", digest: null }, ...entry.samples] : [];
  return takes === "other" ? likestFirst(entry, entries) : [];
}

/**
 * The other dumps that can be read: those of the same network first, and among them those for the same IP.
 * @type {(entry: Entry, entries: Entry[]) => Entry[]}
 */
export function likestFirst({ digest, summary }, entries) {
  /** @param {Entry} each */
  const unlikeness = (each) =>
    2 * Number(each.summary?.network !== summary?.network) + Number(each.summary?.ip !== summary?.ip);
  return entries.filter((each) => each.digest && each.digest !== digest).sort((a, b) => unlikeness(a) - unlikeness(b));
}
