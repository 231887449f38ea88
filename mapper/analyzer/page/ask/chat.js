// Free text. The server talks to the endpoint; the page sees the reply, and the queries that it rests on.

import { errorMessage, html, replace } from "../dom.js";
import { describe } from "../model/describe.js";
import { selection } from "../selection.js";
import { button, card, note } from "../widgets/controls.js";
import { send } from "./answers.js";
import { tables } from "./tables.js";
import { lead, linked, plainText } from "./text.js";

/** @import { Context } from "../frame.js" */
/** @import { Reply, Step } from "./answers.js" */
/** @typedef {{ question: string, reply: Promise<Reply>, settled: Reply | null, stop: AbortController }} Exchange */

/**
 * By dump. They outlive the pane, so that looking at another one loses nothing.
 * @type {Map<string, Exchange[]>}
 */
const conversations = new Map();

/** A conversation is not in the URL, so neither are its tables' settings. */
const unkept = () => ({ name: "", get: () => null, set() {} });

/** @type {(context: Context, endpoint: { host: string, model: string }) => HTMLElement} */
export function chatCard(context, endpoint) {
  const { model, entry } = context;
  const exchanges = conversations.get(entry.name) ?? [];
  conversations.set(entry.name, exchanges);
  const log = html("div", { class: "exchanges", role: "log", "aria-label": "Conversation" });
  const input = html("input", {
    type: "text",
    maxlength: 4000,
    autocomplete: "off",
    "aria-label": "Your question",
    placeholder: "Why is the slowest layer slow?",
  });
  const ask = html("button", { type: "submit" }, "Ask");
  const stop = button("Stop", () => {
    exchanges.at(-1)?.stop.abort();
    input.focus();
  });
  const clear = button("Clear", () => {
    for (const each of exchanges.splice(0)) each.stop.abort();
    replace(log);
    offer();
    input.focus();
  });
  const isWaiting = () => exchanges.some((each) => !each.settled);

  function offer() {
    ask.setAttribute("aria-disabled", String(isWaiting()));
    stop.hidden = !isWaiting();
    clear.hidden = !exchanges.length;
  }

  /** @param {SubmitEvent} event */
  function submit(event) {
    event.preventDefault();
    const question = input.value.trim();
    if (!question || isWaiting()) return;
    const earlier = exchanges.flatMap((each) =>
      each.settled?.text ? [{ question: each.question, reply: plainText(each.settled.text) }] : [],
    );
    const selected = selection.key && describe(model, selection.key).name;
    const stop = new AbortController();
    const reply = send({ compile: entry.name, digest: model.digest, question, selected, earlier }, stop.signal).catch(
      (error) => ({ steps: [], text: null, unsupported_figures: [], error: error.message }),
    );
    exchanges.push({ question, reply, settled: null, stop });
    input.value = "";
    draw(exchanges[exchanges.length - 1]);
  }

  /** @param {Exchange} exchange */
  async function draw(exchange) {
    const body = html("div", { class: "said" }, note(`Waiting for ${endpoint.model}…`));
    log.append(html("div", { class: "exchange" }, html("p", { class: "question" }, exchange.question), body));
    offer();
    const isNew = !exchange.settled;
    exchange.settled = await exchange.reply;
    replace(body, replyParts(context, exchange.settled));
    offer();
    // A question that failed can be sent again with one key.
    if (isNew && !exchange.settled.text && !input.value && exchanges.includes(exchange))
      input.value = exchange.question;
    if (isNew && document.activeElement === input) input.scrollIntoView({ block: "nearest" });
  }

  exchanges.forEach(draw);
  offer();
  const where = `goes to ${endpoint.model} at ${endpoint.host}, with the results of the queries that it picks`;
  return card("Your own question", where, log, html("form", { submit }, input, ask, stop, clear));
}

/** @type {(context: Context, reply: Reply) => (HTMLElement | false)[]} */
function replyParts(context, { steps, text, unsupported_figures: unsupported, error }) {
  /** @param {string} words */
  const notice = (words) => html("p", { class: "notice" }, words);
  return [
    text !== null && html("p", { class: "reply" }, linked(context, text)),
    error !== null && errorMessage(error),
    unsupported.length > 0 &&
      notice(`These numbers are in no query's result, so do not rely on them: ${unsupported.join("; ")}.`),
    text !== null && !steps.some((step) => step.answer) && notice("No query backs this reply."),
    steps.length > 0 && note("Its queries, whose answers are mapper's own:"),
    ...steps.map((step) => stepPart(context, step)),
  ];
}

/** @type {(context: Context, step: Step) => HTMLElement} */
function stepPart(context, { query, arguments: given, answer, error }) {
  const body = html("div", { class: "said" });
  function toggle() {
    if (body.hasChildNodes()) return;
    replace(
      body,
      answer ? [lead(context, answer), note(answer.note), ...tables(context, answer, unkept)] : errorMessage(error),
    );
  }
  const title = html("summary", {}, html("code", {}, html("b", {}, query), ` ${given}`), !answer && note(" failed"));
  return html("details", { class: "step", toggle }, title, body);
}
