// Answers come from the queries in mapper/analyzer/queries/. The page works none out.

import { lazy } from "../lists.js";
import { resource } from "../resources.js";

/** @import { Model } from "../model/model.js" */
/** @typedef {{ name: string, key: string | null, digest: string | null }} Link */
/** @typedef {{ parts: (string | Link)[] }} Text */
/** @typedef {{ answer: Text, source: "simulated" | "measured", note: string } & Record<string, any>} Answer */
/** @typedef {{ query: string, text: string, takes: "other" | "samples" | null }} Question */
/** @typedef {{ query: string, arguments: string, answer: Answer | null, error: string | null }} Step */
/** @typedef {{ steps: Step[], text: Text | null, unsupported_figures: string[], error: string | null }} Reply */
/**
 * @typedef {object} LayerChange
 * @property {Link} layer
 * @property {number | null} other_us
 * @property {number | null} this_us
 * @property {number} change_us
 * @property {number} moved_us
 * @property {number} net_us
 * @property {string | null} cause
 * @property {string} what_changed
 */
/** @typedef {Answer & { per: "batch" | "sample", layers: { rows: LayerChange[] } }} Comparison */

/** @type {() => Promise<Question[]>} */
export const loadQuestions = lazy(async () => (await resource("questions.json")).json());

/** @type {() => Promise<{ host: string, model: string } | null>} */
export const loadEndpoint = lazy(async () => (await resource("chat.json")).json());

/**
 * @param {Model} model
 * @param {string} query
 * @param {string | null} [file] The digest of another dump, or of a board's samples.
 * @returns {Promise<Answer>}
 */
export async function loadAnswer(model, query, file) {
  const name = `${model.digest}/ask/${query}${file ? `-${file}` : ""}.json`;
  if (document.getElementById("resource/questions.json") && !document.getElementById(`resource/${name}`))
    throw new Error("This page holds each dump's comparison with only the 8 most like it. Export these two alone.");
  const answer = await (await resource(name)).json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

/** @type {(model: Model, other: Model) => Promise<Comparison>} */
export const loadComparison = (model, other) =>
  /** @type {Promise<Comparison>} */ (loadAnswer(model, "compare", other.digest));

/** @type {WeakMap<Model, Answer>} */
const bounds = new WeakMap();

/**
 * What to try for the layer of that key.
 * @type {(model: Model, key: string) => Promise<string>}
 */
export async function loadAdvice(model, key) {
  const answer = bounds.get(model) ?? (await loadAnswer(model, "bounds"));
  bounds.set(model, answer);
  return answer.layers.rows.find((/** @type {{ layer: Link }} */ row) => row.layer.key === key).advice;
}

/**
 * @param {object} asked
 * @param {AbortSignal} signal
 * @returns {Promise<Reply>}
 */
export async function send(asked, signal) {
  const request = { method: "POST", body: JSON.stringify(asked), signal };
  const response = await fetch(`chat.json${location.search}`, request).catch(() => {
    throw new Error(signal.aborted ? "Stopped." : "The server does not answer. Start mapper analyze again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
