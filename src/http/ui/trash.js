// The trash: the deletions that can be undone, and what went with each.

import { counted, html, keyOf, link, note, section, spelled, table, time } from "./elements.js";
import { filters, pageOf, pager } from "./lists.js";
import { ask, command, shown } from "./server.js";

const CHANGES = {
  Removed: "removed",
  Terminating: "still terminating",
  LostOwner: "lost an owner",
  Replaced: "rewritten",
};

function amount({ objects, kept, terminating, incomplete, undeleting }) {
  return [
    counted(objects, "object"),
    terminating > 0 && `, ${terminating.toLocaleString()} still terminating`,
    incomplete && html("span", { class: "cause" }, `; incomplete: only ${kept.toLocaleString()} kept`),
    undeleting && "; being restored",
  ];
}

function entries(selection, list) {
  const row = (entry) => ({
    key: entry.id,
    cells: [
      link({ view: "trash", id: entry.id }, spelled(entry.target)),
      entry.target.namespace,
      time(entry.time),
      entry.user,
      amount(entry),
    ],
  });
  const isOff = list.keeps.seconds === 0 || list.keeps.bytes === 0;
  const empty = note(isOff ? "This server keeps no trash." : "The trash has nothing to show.");
  const rows = list.items.length ? table(["Target", "Namespace", "When", "By", "With it"], list.items.map(row)) : empty;
  return [rows, pager(selection, list)];
}

function contents(selection, list) {
  const { entry, items, hidden } = list;
  const row = ({ object, uid, change }) => ({
    key: `${keyOf(object)} ${uid}`,
    cells: [link({ ...object, tab: "history" }, spelled(object)), object.namespace, CHANGES[change] ?? change],
  });
  const canUndo = entry.kind === "Deletion" && !entry.incomplete;
  return [
    html("p", {}, `${entry.request} ${spelled(entry.target)}, by ${entry.user}, `, time(entry.time), ": ", amount(entry)),
    canUndo && [note("To bring it back:"), command(["crdlite", "undelete", "--id", String(entry.id)])],
    items.length > 0 && table(["Object", "Namespace", "What happened"], items.map(row)),
    hidden > 0 && note(`This page also has ${counted(hidden, "object")} that you may not read.`),
    pager(selection, list),
  ];
}

export async function trashView(selection) {
  const { id, namespace } = selection;
  if (id) {
    const answer = await ask(`trash/${Number(id)}`, pageOf(selection));
    return section("trashed", `Entry ${id} of the trash`, shown(answer, (list) => contents(selection, list)));
  }
  const answer = await ask("trash", { namespace, ...pageOf(selection) });
  const filter = filters(selection, { namespace: "Namespace" });
  return section("trash", "Trash, newest first", filter, shown(answer, (list) => entries(selection, list)));
}
