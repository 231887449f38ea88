// The timeline's rows: the host, the critical path, a layer's waits and the layers, then a row for each lane.

import { duration, fixed } from "../format.js";
import { groupBy, lazy, smallest } from "../lists.js";
import { layerSpans } from "../model/clock.js";
import { interval } from "../model/describe_timed.js";
import { laneName } from "../model/phrases.js";
import { chainOfLayer, criticalPath, hasWaits, runKey } from "../model/waits.js";
import { ACCENT, CAUSES, cause, INK, PLACES, role } from "../palette.js";
import { selectedLayer, selection } from "../selection.js";
import { shareOfAxis, stretches } from "./timeline_axis.js";

/** @import { Lane } from "../details.js" */
/** @import { Setting } from "../location.js" */
/** @import { Round } from "../model/clock.js" */
/** @import { HostStep } from "../model/host.js" */
/** @import { Layer, Model } from "../model/model.js" */
/** @import { Link } from "../model/waits.js" */
/** @import { Bar, Row, Strip } from "../widgets/strip.js" */
/** @import { Stretch } from "./timeline_axis.js" */
/** @typedef {{ stretch: Stretch, round: Round }} Drawn */
/** @typedef {Drawn & { link: Link }} DrawnLink */

const KINDS = ["kernel", "read", "write", "move"];
const [COMPUTE, START_UP, STALL] = CAUSES;
const LAYER_COLOR = "#8f9bef";
const MOST_LAYER_ROWS = 5;

/** @type {(model: Model, kinds: string[], viewSetting: Setting) => Strip} */
export function timelineStrip(model, kinds, viewSetting) {
  const all = stretches(model);
  const rounds = all.flatMap((stretch) => (stretch.round ? [{ stretch, round: stretch.round }] : []));
  const path = rounds.flatMap((drawn) => criticalPath(model, drawn.round).map((link) => ({ ...drawn, link })));
  const pathByLane = groupBy(path, ({ link }) => link.lane);
  const waits = waitsOfSelection(model, rounds);
  const lanes = rounds.flatMap((drawn) =>
    drawn.round.timeline.lanes.filter((lane) => kinds.includes(lane.kind)).map((lane) => ({ ...drawn, lane })),
  );
  lanes.sort(
    ({ lane: a }, { lane: b }) =>
      KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind) ||
      a.column - b.column ||
      (a.memory_tile ?? 0) - (b.memory_tile ?? 0) ||
      (a.channel ?? 0) - (b.channel ?? 0),
  );
  /** @type {Row[]} */
  const laneRows = [...groupBy(lanes, ({ lane }) => laneName(lane))].map(([label, own]) => {
    const critical = own.flatMap(({ lane }) => pathByLane.get(lane) ?? []);
    const underlines = critical.map((each) => ({ ...extentOf(each), color: INK, above: false }));
    const awaited = () => waits().filter(({ link }) => own.some(({ lane }) => lane === link.lane));
    return {
      label,
      key: laneKey(model, own[0].lane),
      bars: lazy(() => own.flatMap((each) => laneBars(model, each, each.lane))),
      rules: () => [...underlines, ...awaited().map((each) => ({ ...extentOf(each), color: ACCENT, above: true }))],
    };
  });

  const routes = all.flatMap(({ routes: key, segment: { start, end } }) =>
    key ? [{ start, end, key, label: "Routes", color: cause("control").color }] : [],
  );
  const onPath = [...routes, ...path.map(linkBar)];
  const control = onPath.filter(({ key }) => /^(routes|control):/.test(key));
  const onHost = all.flatMap(({ host, segment: { start, end } }) =>
    host
      ? [{ start, end, key: host.key, label: hostLabel(host), color: PLACES[host.onCpu ? "cpu" : "host"].color }]
      : [],
  );
  /** @type {(Row | false)[]} */
  const leading = [
    onHost.length > 0 && { label: "Host and CPU", bars: () => onHost },
    control.length > 0 && { label: hasWaits(model) ? "Control" : "Routes", bars: () => control },
    hasWaits(model) && { label: "Critical path", bars: () => onPath },
    hasWaits(model) && { label: "Waited for", bars: () => waits().map(linkBar), bright: true },
  ];
  return {
    axis: "time",
    name: "Timeline",
    viewSetting,
    segments: all.map(({ segment }) => segment),
    rows: [...leading.filter((row) => row !== false), ...layerRows(model, rounds), ...laneRows],
    rowHeight: laneRows.length > 24 ? 15 : 20,
    labelWidth: 130,
  };
}

/**
 * All of the selected layer's chain but its own calls. It stays while one of its links is selected.
 * @type {(model: Model, rounds: Drawn[]) => () => DrawnLink[]}
 */
function waitsOfSelection(model, rounds) {
  /** @type {{ layer: Layer | null, links: DrawnLink[] }} */
  let shown = { layer: null, links: [] };
  return () => {
    const layer = selectedLayer();
    if (layer === shown.layer || shown.links.some(({ link }) => link.key === selection.key)) return shown.links;
    const links = rounds.flatMap((drawn) => {
      if (drawn.round.partition !== layer?.partition) return [];
      const { after, links: own } = chainOfLayer(model, drawn.round, layer);
      return (after ? [after, ...own] : own).map((link) => ({ ...drawn, link }));
    });
    shown = { layer, links: links.filter(({ link }) => link.kind !== "kernel" || link.layer !== layer) };
    return shown.links;
  };
}

/** @param {HostStep} step */
const hostLabel = ({ name, microseconds }) =>
  microseconds === null ? name : `${name}: ${duration(microseconds)}, estimated`;

/** @param {DrawnLink} drawn */
const extentOf = ({ stretch, link }) => ({
  start: shareOfAxis(stretch, link.start),
  end: shareOfAxis(stretch, link.start + link.cycles),
});

/** @type {(drawn: DrawnLink) => Bar} */
function linkBar(drawn) {
  const { key, kind, layer, item, cycles } = drawn.link;
  const paint = kind === "kernel" ? callPaint(drawn.round, item, cycles) : { color: cause(kind).color };
  return { ...extentOf(drawn), ...paint, key, label: layer.name, owner: layer.key };
}

/** @type {(round: Round, call: number, cycles: number) => Pick<Bar, "color" | "parts">} */
function callPaint({ mapping: { kernels } }, call, cycles) {
  const [setup, vector] = [kernels.setup_cycles[call], kernels.vector_cycles[call]].map((own) => own / (cycles || 1));
  const parts = [
    { color: START_UP.color, share: setup },
    { color: COMPUTE.color, share: vector },
    { color: STALL.color, share: 1 - setup - vector },
  ];
  return { parts, color: parts.reduce((most, part) => (part.share > most.share ? part : most)).color };
}

/** @type {(model: Model, lane: Lane) => string} */
function laneKey(model, { kind, column, channel }) {
  const index = model.details.profile.channels.findIndex(
    (each) => each.direction === kind && each.column === column && each.channel === channel,
  );
  return index < 0 ? `column:${column}` : `channel:${index}`;
}

/** @type {(model: Model, drawn: Drawn, lane: Lane) => Bar[]} */
function laneBars(model, { stretch, round }, lane) {
  const { partition, mapping } = round;
  const { kernels, transfers, layers, tensors } = mapping;
  const { kind, spans } = lane;
  return spans.item.map((item, span) => {
    const [start, cycles, count] = [round.start + spans.start_cycles[span], spans.cycles[span], spans.count[span]];
    const layer = (kind === "kernel" ? kernels : transfers).layer[item];
    /** @type {Bar} */
    const bar = {
      start: shareOfAxis(stretch, start),
      end: shareOfAxis(stretch, start + cycles),
      color: COMPUTE.color,
      label: layers[layer].name,
      key: runKey(round, lane, item, model.unitOfSpan(mapping, lane, span)),
      owner: `layer:${partition}:${layer}`,
      facts: () => [
        ["Runs", interval(model, start, cycles)],
        ["Merged", count > 1 && `${fixed(count)} spans, of which this is the longest`],
      ],
    };
    if (kind === "kernel") return count === 1 ? Object.assign(bar, callPaint(round, item, cycles)) : bar;
    const port = layers[layer].ports[transfers.port[item]];
    return Object.assign(bar, { color: role(port.role).color, label: tensors[port.tensor] });
  });
}

/**
 * Layers that overlap in time go on different rows.
 * @type {(model: Model, rounds: Drawn[]) => Row[]}
 */
function layerRows(model, rounds) {
  const bars = rounds.flatMap(({ stretch, round }) =>
    layerSpans(round).map(({ start, end }, index) => {
      const { key, name } = model.layer(round.partition, index);
      return {
        start: shareOfAxis(stretch, start),
        end: shareOfAxis(stretch, end),
        color: LAYER_COLOR,
        label: name,
        key,
      };
    }),
  );
  /** @type {Bar[][]} */
  const rows = [];
  for (const bar of bars.sort((a, b) => a.start - b.start)) {
    const ends = rows.map((row) => row[row.length - 1].end);
    const free = ends.findIndex((end) => end <= bar.start);
    if (free < 0 && rows.length < MOST_LAYER_ROWS) rows.push([bar]);
    else rows[free < 0 ? ends.indexOf(smallest(ends)) : free].push(bar);
  }
  return rows.map((row, index) => ({ label: index ? "" : "Layers", bars: () => row }));
}
