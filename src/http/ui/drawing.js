// An object's owners and dependents, as a tree of boxes. The server says what colour each has.

import { address, html, keyOf, note, shortResource, spelled } from "./elements.js";

/** Each object hangs under one owner, one that waits for it if there is any. A ring is cut where it closes. */
function branches(objects, links) {
  const parents = new Map();
  const isAbove = (upper, at) => at === upper || (parents.has(at) && isAbove(upper, parents.get(at).owner));
  const rank = (link) => (link.blocks ? 0 : 2) + (link.contains ? 1 : 0);
  for (const link of links.toSorted((a, b) => rank(a) - rank(b))) {
    if (!parents.has(link.dependent) && !isAbove(link.dependent, link.owner)) parents.set(link.dependent, link);
  }
  const branch = (at) => {
    const others = links.filter((link) => link.dependent === at && link !== parents.get(at) && !link.contains);
    const below = [...parents.values()].filter((link) => link.owner === at);
    return {
      relative: objects[at],
      isChosen: at === 0,
      link: parents.get(at),
      otherOwners: others.map((link) => objects[link.owner].object),
      below: below.map((link) => branch(link.dependent)),
    };
  };
  return [...objects.keys()].filter((at) => !parents.has(at)).map(branch);
}

function state({ terminating, heldBy, role }) {
  const held = heldBy.length ? `held by ${heldBy.join(", ")}` : "terminating";
  if (role === "waits") return "waits for others";
  if (role === "blocks") return terminating ? held : "waited for, but not being deleted";
  return terminating && `${held}; does not block`;
}

function box({ relative, isChosen, otherOwners }) {
  const { object, role, generation } = relative;
  const text = (kind, content) => content && html("span", { class: kind }, content);
  const place = object.namespace ? ` in ${object.namespace}` : "";
  const isAbove = generation < 0 && role === "aside";
  return html(
    "a",
    { href: address(object), class: `box ${role}`, "aria-current": isChosen && "true" },
    text("name", object.name),
    text("type", shortResource(object.resource) + place),
    text("state", isAbove ? relative.terminating && "terminating" : state(relative)),
    otherOwners.length > 0 && text("type", `also owned by ${otherOwners.map(spelled).join(", ")}`),
  );
}

function list(all) {
  const item = (branch) => {
    const kinds = ["blocks", "contains"].filter((kind) => branch.link?.[kind]).map((kind) => `link-${kind}`);
    const attributes = { "data-key": keyOf(branch.relative.object), class: kinds.join(" ") };
    return html("li", attributes, box(branch), branch.below.length > 0 && list(branch.below));
  };
  return html("ul", {}, all.map(item));
}

export function draw({ objects, links, incomplete }) {
  if (objects.length === 1) return note("It has no owners and no dependents.");
  const legend =
    objects[0].terminating &&
    "Red boxes hold this deletion up, and amber ones only wait for others. A dashed line leads into a CRD or a namespace. ";
  return [
    (legend || incomplete) && note(legend, incomplete && "The drawing has no room for all of them."),
    html("div", { class: "drawing" }, list(branches(objects, links))),
  ];
}
