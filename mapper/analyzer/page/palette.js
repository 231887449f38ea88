// Each colour means one thing, in every pane.

/** In the order of details.json's `role`. `phases` are its single, ping and pong. */
export const ROLES = /** @type {const} */ ([
  { id: "ifm", label: "IFM", color: "#43a863", phases: ["#43a863", "#9bdcae", "#1e6f3a"] },
  { id: "ofm", label: "OFM", color: "#f08c2e", phases: ["#f08c2e", "#fbc990", "#b3560b"] },
  { id: "weights", label: "Weights", color: "#3f83e0", phases: ["#3f83e0", "#a3c8f7", "#1c4b94"] },
  { id: "spill", label: "Spills", color: "#9560cf", phases: ["#9560cf", "#cdb2ec", "#5f3396"] },
]);
export const PHASES = ["single", "ping", "pong"];

/** @param {string} id */
export const role = (id) => ROLES.find((each) => each.id === id) ?? ROLES[0];

/** What the critical path's time is spent on. */
export const CAUSES = /** @type {const} */ ([
  { id: "compute", label: "Compute", color: "#14939c" },
  { id: "overhead", label: "Overhead", color: "#9aa5b8" },
  { id: "streams", label: "Stream stalls", color: "#e8bb3c" },
  { id: "moves", label: "L2 moves", color: "#d98cc0" },
  { id: "ddr", label: "DDR", color: "#d6504a" },
  { id: "control", label: "Control", color: "#8a6244" },
]);

/** @param {string} id */
export const cause = (id) => CAUSES.find((each) => each.id === id) ?? CAUSES[0];

export const CHANNEL_STATES = /** @type {const} */ ([
  { id: "running_cycles", label: "Running", color: "#14939c" },
  { id: "starvation_cycles", label: "Starvation", color: "#d6504a" },
  { id: "backpressure_cycles", label: "Backpressure", color: "#e8bb3c" },
]);

/** Who has the batch. */
export const PLACES = /** @type {const} */ ({
  npu: { label: "NPU", color: "#7c8ae8" },
  host: { label: "Host", color: "#5f7a8c" },
  cpu: { label: "CPU", color: "#e0a23a" },
});

export const INK = "#1c2433";
export const MUTED = "#626d80";
export const RULE = "#e3e7ee";
export const HELD = "#d3d9e3";
export const ACCENT = "#4b48d6";
export const ACCENT_WASH = "#ecebfd";
export const GOOD = "#1e8549";
export const BAD = "#d6504a";
export const FONT = '-apple-system, "Segoe UI", Roboto, "Liberation Sans", Arial, sans-serif';
