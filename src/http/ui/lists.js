// The lists: what is terminating, the types, and objects by name. They filter and page through the address.

import { address, duration, html, keyOf, link, note, section, table } from "./elements.js";
import { ask, shown, unread } from "./server.js";

const PAGE_SIZE = 50;

/** `pages` holds the token of each page so far, so that there is a way back. */
function tokensOf(selection) {
  return selection.pages ? selection.pages.split(" ") : [];
}

/** The parameters that ask for the selected page of a list. */
export function pageOf(selection) {
  return { limit: PAGE_SIZE, continue: decodeURIComponent(tokensOf(selection).at(-1) ?? "") };
}

export function pager(selection, list) {
  const tokens = tokensOf(selection);
  const to = (text, pages) =>
    html("a", { href: address({ ...selection, pages: pages.join(" ") }), "data-key": text }, text);
  const previous = tokens.length > 0 && to("Previous", tokens.slice(0, -1));
  const next = list.continue && to("Next", [...tokens, encodeURIComponent(list.continue)]);
  const position = html("span", { class: "quiet" }, `Page ${tokens.length + 1}`);
  return previous || next ? html("nav", { class: "pager", "aria-label": "Pages" }, previous, position, next) : null;
}

/** Inputs for some parameters of the address. `fields` has the label of each. */
export function filters(selection, fields) {
  const input = ([name, label]) =>
    html("input", { name, type: "search", value: selection[name] ?? "", placeholder: label, "aria-label": label });
  return html("div", { class: "filters" }, Object.entries(fields).map(input));
}

function nothing(selection, list, text) {
  if (list.continue) return note("Nothing was found among the first objects.");
  return note(selection.contains ? "Nothing matches." : text);
}

export function stuckTable(selection, list, emptyText) {
  const row = ({ object, seconds, finalizers, graceSecondsLeft, waitsForOthers }) => {
    const grace = graceSecondsLeft === undefined ? [] : [`grace period (${duration(graceSecondsLeft)} left)`];
    const holds = [...finalizers, ...grace].join(", ") || "its contents or spec.finalizers";
    const held = html("span", { class: waitsForOthers && "quiet" }, holds);
    return { key: keyOf(object), cells: [link(object), object.namespace, duration(seconds), held] };
  };
  const header = ["Object", "Namespace", "For", "Held by"];
  const rows = list.items.length ? table(header, list.items.map(row)) : nothing(selection, list, emptyText);
  return [rows, pager(selection, list)];
}

export async function typesView(selection) {
  const answer = await ask("types");
  const text = (selection.contains ?? "").toLowerCase();
  const isWanted = ({ kind, resource, custom, objects }) =>
    text ? `${kind} ${resource}`.toLowerCase().includes(text) : custom || objects > 0;
  const row = ({ resource, kind, objects, terminating }) => ({
    key: resource,
    cells: [
      link({ view: "objects", resource }, kind),
      resource.split(".").slice(1).join(".") || null,
      objects.toLocaleString(),
      terminating > 0 && link({ contains: resource }, terminating.toLocaleString()),
    ],
  });
  const render = ({ items }) => {
    const rows = items.filter(isWanted).map(row);
    if (rows.length) return table(["Type", "Group", "Objects", "Terminating"], rows);
    return nothing(selection, answer, "No type that you may list has objects.");
  };
  const filter = filters(selection, { contains: "Filter by kind or group" });
  return [unread(answer), section("types", "Types", filter, shown(answer, render))];
}

export async function objectsView(selection) {
  const { resource, namespace, contains } = selection;
  const answer = await ask("objects", { resource, namespace, contains, ...pageOf(selection) });
  const row = (object) => ({
    key: keyOf(object),
    cells: [link(object, object.name), object.namespace, object.resource],
  });
  const render = (list) => [
    list.items.length
      ? table(["Name", "Namespace", "Type"], list.items.map(row))
      : nothing(selection, list, "There are none."),
    pager(selection, list),
  ];
  const filter = filters(selection, { contains: "Part of a name", namespace: "Namespace" });
  return [unread(answer), section("objects", resource ?? "Objects of every type", filter, shown(answer, render))];
}
