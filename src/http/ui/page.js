// Asks the server once a second, and redraws the parts whose data has changed.

import { draw } from "./drawing.js";
import { address, html, note, spelled, table } from "./elements.js";

const REFRESH_MILLISECONDS = 1000;
const ROOT_CAUSES = ["Finalizer", "GracePeriod", "PreStopHookFailed", "ConversionHookFailed", "CleanupFailed", "CollectorOff", "Protected"];

const byId = (id) => document.getElementById(id);
const shown = new Map();
let round = 0;
let timer;

class SignedOut extends Error {}

/** The answer, or `{refused}` with the server's message. */
async function ask(route, query = {}) {
  const response = await fetch(`../v1/${route}?${new URLSearchParams(query)}`);
  if (response.status === 401) throw new SignedOut();
  const body = await response.json();
  return response.ok ? body : { refused: body.message };
}

/** Unchanged parts are left alone, so that focus and selected text survive. */
function show(id, data, render) {
  const text = JSON.stringify(data);
  if (shown.get(id) === text) return;
  shown.set(id, text);
  byId(id).replaceChildren(...(data.refused ? [note(data.refused)] : render(data)));
}

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? units.at(-1);
  return `${Math.floor(seconds / size)}${unit}`;
}

function link(object, text = spelled(object)) {
  return html("a", { href: address(object) }, text);
}

function types({ items }) {
  const used = items.filter((type) => type.custom || type.objects > 0);
  const row = ({ resource, kind, objects, terminating }) => [
    html("a", { href: address({ resource }), title: resource }, kind, " ", html("span", { class: "quiet" }, resource.split(".").slice(1).join("."))),
    objects.toLocaleString(),
    terminating ? terminating.toLocaleString() : "",
  ];
  return [table(["Type", "Objects", "Terminating"], used.map(row))];
}

function terminating(list) {
  if (!list.items.length && !list.continue) return [note("Nothing is terminating.")];
  const row = ({ object, seconds, finalizers, graceSecondsLeft }) => {
    const grace = graceSecondsLeft === undefined ? [] : [`grace period (${duration(graceSecondsLeft)} left)`];
    return [duration(seconds), link(object), object.namespace ?? "", [...finalizers, ...grace].join(", ")];
  };
  const more = list.continue ? [note("There are more: crdlite why lists them all.")] : [];
  return [table(["For", "Object", "Namespace", "Held by"], list.items.map(row)), ...more];
}

function objects(list) {
  if (!list.items.length) return [note("There are none.")];
  const more = list.continue ? [note("There are more: look one up by its name.")] : [];
  return [table(["Name", "Namespace"], list.items.map((object) => [link(object, object.name), object.namespace ?? ""])), ...more];
}

function tree(nodes) {
  const item = ({ reason, message, object, causes }) => {
    const line = object ? link(object, message) : html("span", { class: ROOT_CAUSES.includes(reason) ? "cause" : "" }, message);
    return html("li", {}, line, ...(causes ? [tree(causes)] : []));
  };
  return html("ul", {}, ...nodes.map(item));
}

function remedies(commands) {
  const quoted = (word) => (/^[\w/.:=@,+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const lines = commands.map((words) => words.map(quoted).join(" "));
  return lines.length ? [note("To free it without waiting, with this server's kubeconfig:"), html("pre", {}, lines.join("\n"))] : [];
}

async function update(isCurrent) {
  const selection = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const [allTypes, stuck, why, relatives, instances] = await Promise.all([
    ask("types"),
    ask("why", { limit: 100 }),
    selection.name && ask("why", selection),
    selection.name && ask("relatives", selection),
    selection.resource && !selection.name && ask("objects", { resource: selection.resource, limit: 100 }),
  ]);
  if (!isCurrent()) return;
  show("types", allTypes, types);
  show("resources", allTypes.items?.map((type) => type.resource) ?? [], (all) => all.map((value) => html("option", { value })));
  show("terminating", stuck, terminating);
  byId("selected").hidden = !why;
  byId("browsed").hidden = !instances;
  if (why) {
    show("title", spelled(selection), (title) => [title]);
    show("drawing", relatives, draw);
    show("why", why.tree ? [why.tree] : [], (nodes) => [tree(nodes)]);
    show("remedies", why.remedies ?? [], remedies);
  }
  if (instances) {
    show("type", selection.resource, (title) => [title]);
    show("objects", instances, objects);
  }
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  let failure = "";
  try {
    if (!document.hidden || mine === 1) await update(() => mine === round);
  } catch (error) {
    failure = error instanceof SignedOut ? "Signed out. Run crdlite ui for a new link." : "The server does not answer. Trying again…";
  }
  if (mine !== round) return;
  show("status", failure || "Live, read-only", (text) => [text]);
  byId("status").classList.toggle("failed", Boolean(failure));
  timer = setTimeout(refresh, REFRESH_MILLISECONDS);
}

byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = address(new FormData(event.target));
});
addEventListener("hashchange", () => {
  scrollTo(0, 0);
  refresh();
});
document.addEventListener("visibilitychange", refresh);
refresh();
