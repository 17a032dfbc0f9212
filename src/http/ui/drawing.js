// An object's owners and dependents, a column for each generation.

import { address, note, shortResource, spelled, svg } from "./elements.js";

const BOX = { width: 210, height: 58 };
const STEP = { x: BOX.width + 50, y: BOX.height + 10 };
const MARGIN = 3;
const OWN_FINALIZERS = ["foregroundDeletion", "orphan", "customresourcecleanup.apiextensions.k8s.io"];

function shorten(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

/** What holds an object by itself, as against what it waits for. */
function holds({ terminating, finalizers, inGracePeriod }) {
  if (!terminating) return [];
  const foreign = finalizers.filter((name) => !OWN_FINALIZERS.includes(name));
  return inGracePeriod ? [...foreign, "grace period"] : foreign;
}

/** Each object goes beside the first of its relatives in the column before, or below what is there. */
function place(objects, links) {
  const first = Math.min(...objects.map((each) => each.generation));
  const rows = new Map([[0, 0]]);
  const beside = (at) => {
    const ends = links.flatMap((link) => (link.owner === at ? [link.dependent] : link.dependent === at ? [link.owner] : []));
    const placed = ends.filter((end) => rows.has(end)).map((end) => rows.get(end));
    return placed.length ? Math.min(...placed) : 0;
  };
  for (const generation of new Set(objects.slice(1).map((each) => each.generation))) {
    const column = [...objects.keys()].filter((at) => objects[at].generation === generation);
    let free = 0;
    for (const [at, wanted] of column.map((at) => [at, beside(at)]).sort((a, b) => a[1] - b[1])) {
      rows.set(at, Math.max(free, wanted));
      free = rows.get(at) + 1;
    }
  }
  return objects.map((each, at) => ({
    x: MARGIN + (each.generation - first) * STEP.x,
    y: MARGIN + rows.get(at) * STEP.y,
  }));
}

function line(link, from, to) {
  const [x1, y1, x2, y2] = [from.x + BOX.width, from.y + BOX.height / 2, to.x, to.y + BOX.height / 2];
  const kinds = ["blocks", "contains"].filter((kind) => link[kind]);
  return svg("path", { class: kinds.join(" "), d: `M${x1} ${y1} C${x1 + 30} ${y1} ${x2 - 30} ${y2} ${x2} ${y2}` });
}

function box(relative, { x, y }, isChosen) {
  const { object, terminating } = relative;
  const held = holds(relative);
  const state = held.length ? `held by ${held.join(", ")}` : terminating ? "terminating" : object.namespace ?? "";
  const kinds = [isChosen && "chosen", terminating && "terminating", held.length && "blocker"].filter(Boolean);
  const text = (kind, below, content, length) => svg("text", { class: kind, x: x + 9, y: y + below }, shorten(content, length));
  return svg(
    "a",
    { href: address(object), class: kinds.join(" ") },
    svg("title", {}, `${spelled(object)}\n${state}`),
    svg("rect", { x, y, rx: 5, ...BOX }),
    text("type", 16, shortResource(object.resource), 31),
    text("name", 33, object.name, 23),
    text("state", 49, state, 31),
  );
}

export function draw({ objects, links, incomplete }) {
  const places = place(objects, links);
  const width = Math.max(...places.map((each) => each.x)) + BOX.width + MARGIN;
  const height = Math.max(...places.map((each) => each.y)) + BOX.height + MARGIN;
  const picture = svg(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}`, "aria-label": "Owners and dependents" },
    ...links.map((link) => line(link, places[link.owner], places[link.dependent])),
    ...objects.map((each, at) => box(each, places[at], at === 0)),
  );
  const legend = "Owners are on the left. Red marks what is waited for; a dashed line leads into a CRD or a namespace.";
  return [picture, note(incomplete ? `${legend} Some objects are left out.` : legend)];
}
