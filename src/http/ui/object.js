// The view of one object: why it is there, its content, its history, and what deleting it would do.

import { draw } from "./drawing.js";
import {
  counted, duration, html, link, note, section, shortResource, table, tabs, time,
} from "./elements.js";
import { explanation } from "./explanation.js";
import { filters, pageOf, pager, stuckTable } from "./lists.js";
import { ask, server, shown, unread } from "./server.js";

const CASCADES = ["background", "foreground", "orphan"];
const NAMED_IN_PREVIEW = 20;
const EFFECT_COLUMNS = ["Outcome", "Type", "Objects", "Names", "Held by"];
const OUTCOMES = {
  Removed: "Removed",
  Waiting: "Left terminating",
  Orphaned: "Orphaned",
  Kept: "Kept by another owner",
  Protected: "Spared, as protected",
};

async function overview(object, selection) {
  const [why, relatives, blockers, content] = await Promise.all([
    ask("why", object),
    ask("relatives", object),
    ask("blockers", { ...object, contains: selection.contains, ...pageOf(selection) }),
    ask("object", object),
  ]);
  if (why.refused) return section("missing", null, note(why.refused), why.code === 404 && elsewhere(object));
  const hasBlockers = Boolean(blockers.items?.length || selection.contains || selection.pages);
  const everyBlocker = () => stuckTable(selection, blockers, "There are no more.");
  const filter = filters(selection, { contains: "Name, type or finalizer" });
  return [
    unread(why, relatives, blockers),
    section("why", content.terminating ? "Why it is stuck" : "State", explanation(why)),
    section("relatives", "Owners and dependents", shown(relatives, draw)),
    hasBlockers && section("blockers", "Every object that holds it up", filter, shown(blockers, everyBlocker)),
    section("content", "Content", shown(content, contentOf)),
  ];
}

function elsewhere(object) {
  return html(
    "p",
    {},
    link({ view: "objects", contains: object.name }, "Look for this name in every namespace"),
    !server.cluster && [", or ", link({ ...object, tab: "history" }, "see its history")],
    ".",
  );
}

function contentOf({ finalizers, yaml }) {
  const names = finalizers.map((name) => [html("code", { class: "finalizer" }, name), " "]);
  return [html("p", {}, "Finalizers: ", names.length ? names : "none"), html("pre", { class: "yaml" }, yaml)];
}

function version({ resourceVersion, change, time: when, user, differences, omitted, isOldest }) {
  const side = (tag, value) => value !== undefined && html(tag, {}, JSON.stringify(value));
  const row = (difference) => ({
    key: difference.path,
    cells: [html("code", {}, difference.path), side("del", difference.old), side("ins", difference.new)],
  });
  return html(
    "article",
    { class: "version", "data-key": resourceVersion },
    html("h3", {}, `resourceVersion ${resourceVersion}: ${change}`, user && ` by ${user}`, when && [", ", time(when)]),
    differences.length > 0 && table(["Field", "Before", "After"], differences.map(row)),
    omitted > 0 && note(`And ${counted(omitted, "more field")}.`),
    isOldest && note("This is the oldest version that is kept."),
  );
}

async function history(object, selection) {
  const answer = await ask("history", { ...object, ...pageOf(selection) });
  const render = ({ items, reach }) => [
    items.map(version),
    pager(selection, answer),
    note(`History reaches back to resourceVersion ${reach.resourceVersion}`, reach.time && [", ", time(reach.time)], "."),
  ];
  return section("history", "History, newest first", shown(answer, render));
}

function effect({ later, outcome, resource, count, objects, finalizers, gracePeriodSeconds }) {
  const grace = gracePeriodSeconds > 0 ? [`grace period of ${duration(gracePeriodSeconds)}`] : [];
  const holds = [...finalizers, ...grace].join(", ");
  const names = objects.map((object, at) => [at > 0 && ", ", link(object, object.name)]);
  const rest = count > objects.length && ` and ${(count - objects.length).toLocaleString()} more`;
  return {
    key: [later, outcome, resource, holds].join(" "),
    cells: [OUTCOMES[outcome], shortResource(resource), count.toLocaleString(), [names, rest], holds || null],
  };
}

function effects({ effects: all, hidden, incomplete, exceedsTrash }) {
  const part = (title, some) =>
    some.length > 0 && [html("h3", {}, title), table(EFFECT_COLUMNS, some.map(effect))];
  return [
    part("At once", all.filter(({ later }) => !later)),
    part("Once the waiting is over", all.filter(({ later }) => later)),
    hidden > 0 && note(`It also affects ${counted(hidden, "object")} that you may not read.`),
    incomplete && note("It reaches more objects than a preview looks at, so this is not all."),
    exceedsTrash && html("p", { class: "cause" }, "It is too large for the trash, so it could not be undone."),
  ];
}

async function preview(object, { cascade = CASCADES[0] }) {
  const answer = await ask("preview", { ...object, cascade, limit: NAMED_IN_PREVIEW });
  const choices = CASCADES.map((name) => [name, name, { ...object, tab: "preview", cascade: name }]);
  return [
    unread(answer),
    section(
      "preview",
      "What deleting it would do",
      note("This changes nothing. The choice is that of kubectl's --cascade."),
      tabs("Cascade", cascade, choices),
      shown(answer, effects),
    ),
  ];
}

export async function objectView(selection) {
  const { resource, namespace, name, tab = "overview" } = selection;
  const object = { resource, namespace, name };
  const parts = [["overview", "Overview", overview], ["preview", "Preview deletion", preview]];
  if (!server.cluster) parts.push(["history", "History", history]);
  const [current, , render] = parts.find(([own]) => own === tab) ?? parts[0];
  const place = namespace && [" in ", link({ view: "objects", namespace }, namespace)];
  return [
    html("h2", { id: "title" }, name),
    note(link({ view: "objects", resource }, resource), place),
    tabs("Object", current, parts.map(([own, text]) => [own, text, { ...object, tab: own }])),
    await render(object, selection),
  ];
}
