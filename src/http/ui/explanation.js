// Why objects are stuck: the tree of causes with its remedies, and the first view, of everything that is.

import { counted, html, keyOf, link, note, section } from "./elements.js";
import { filters, pageOf, stuckTable } from "./lists.js";
import { ask, command, shown, unread } from "./server.js";

function tree(lines) {
  const item = ({ reason, message, object, rootCause, causes }) => {
    const text = object ? link(object, message) : html("span", { class: rootCause && "cause" }, message);
    return html("li", { "data-key": object ? keyOf(object) : reason }, text, causes && tree(causes));
  };
  return html("ul", { class: "causes" }, lines.map(item));
}

export function explanation({ tree: root, remedies }) {
  const advice = `To free ${root.count > 1 ? "them" : "it"} without waiting:`;
  return html(
    "div",
    { class: "explanation", "data-key": keyOf(root.object) },
    tree([root]),
    remedies.length > 0 && [note(advice), remedies.map(command)],
  );
}

function rootCauses({ causes, waiting, example, omitted, incomplete }) {
  return [
    causes.map(explanation),
    example && note(`Only waiting for others: ${counted(waiting, "object")}, such as `, link(example), "."),
    omitted > 0 && note(`Left out for brevity: ${counted(omitted, "object")}.`),
    incomplete && note("More objects are terminating than were looked at."),
  ];
}

export async function stuckView(selection) {
  const { namespace, contains } = selection;
  const [causes, list] = await Promise.all([
    ask("causes", { namespace }),
    ask("why", { namespace, contains, ...pageOf(selection) }),
  ]);
  const count = causes.terminating > 0 ? ` (${causes.terminating.toLocaleString()})` : "";
  const rows = shown(list, () => stuckTable(selection, list, "Nothing is terminating."));
  const filter = filters(selection, { contains: "Name, type or finalizer", namespace: "Namespace" });
  return [
    unread(causes, list),
    html(
      "div",
      { class: "columns", "data-key": "columns" },
      causes.terminating > 0 && section("root-causes", "Root causes", rootCauses(causes)),
      section("terminating", `Terminating, oldest first${count}`, filter, rows),
    ),
  ];
}
