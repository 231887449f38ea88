// A resource lies in the page if it was exported, and otherwise comes from the server.

import { html } from "./dom.js";
import { lazy } from "./lists.js";
import { Model } from "./model/model.js";

/** @import { Summary } from "./details.js" */
/** @typedef {{ name: string, digest: string }} Samples */
/** @typedef {{ name: string, digest: string | null, summary: Summary | null, error: string | null, samples: Samples[] }} Entry */
/**
 * @typedef {object} Layout
 * @property {number} box_width
 * @property {number} box_height
 * @property {{ key: string, x: number, y: number }[]} boxes
 * @property {{ source: number, target: number, points: [number, number][] }[]} routes
 */
/** @typedef {"onnx" | "lowered" | "optimized"} Stage */

const MODELS_KEPT = 4;

/** @type {Map<string, Model>} */
const models = new Map();

/** @returns {Promise<Entry[]>} */
export const loadEntries = async () => (await resource("index.json")).json();

/** @param {Entry} entry */
export async function loadModel(entry) {
  if (entry.digest === null) throw new Error(entry.error ?? "");
  const model =
    models.get(entry.digest) ?? new Model(await (await resource(`${entry.digest}/details.json`)).json(), entry.digest);
  models.delete(entry.digest);
  models.set(entry.digest, model);
  for (const digest of [...models.keys()].slice(0, -MODELS_KEPT)) models.delete(digest);
  return model;
}

/** @type {(model: Model, stage: Stage) => Promise<Layout>} */
export const loadLayout = async (model, stage) => (await resource(`${model.digest}/${stage}.json`)).json();

/** Its 5 MB are read when the first chart is drawn, so that the other panes do not wait for them. */
export const loadPlotly = lazy(async () => {
  const source = new Blob([await (await resource("plotly.js")).arrayBuffer()], { type: "text/javascript" });
  await new Promise((load, error) => {
    document.head.append(html("script", { src: URL.createObjectURL(source), load, error }));
  });
  return Plotly;
});

/** @param {string} name */
export async function resource(name) {
  const embedded = document.getElementById(`resource/${name}`)?.textContent;
  if (embedded) return unpack(embedded);
  const response = await fetch(name + location.search).catch(() => {
    throw new Error("The server does not answer. Start mapper analyze again, and open the URL that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @param {string} base64 */
function unpack(base64) {
  const letters = atob(base64);
  const data = new Uint8Array(letters.length);
  for (let index = 0; index < letters.length; index++) data[index] = letters.charCodeAt(index);
  return new Response(new Blob([data]).stream().pipeThrough(new DecompressionStream("gzip")));
}
