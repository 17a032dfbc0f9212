// Building and updating elements. Strings always become text nodes, so no name or message can be markup.

const SHORT = {
  "customresourcedefinitions.apiextensions.k8s.io": "crd",
  namespaces: "ns",
};
const UNITS = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];

/** An attribute or a child that is false, null or undefined is left out. */
export function html(tag, attributes, ...children) {
  const isGiven = (value) => value !== false && value !== null && value !== undefined;
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(isGiven));
  return element;
}

/**
 * Makes the children of `parent` like `wanted`, changing only what differs, so that focus, a selection and a
 * click under way all survive. A child with a `data-key` is only ever matched with one of the same key.
 */
export function update(parent, wanted) {
  const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const unused = Map.groupBy(parent.childNodes, kindOf);
  const children = wanted.map((fresh) => {
    const old = unused.get(kindOf(fresh))?.shift();
    if (old) updateNode(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function updateNode(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && selection.containsNode(old, true);
    if (old.data !== fresh.data && !isSelected) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, [...fresh.childNodes]);
}

export function note(...text) {
  return html("p", { class: "quiet" }, text);
}

export function section(id, title, ...children) {
  return html("section", { id, "data-key": id }, title && html("h2", {}, title), children);
}

/** `rows` are `{ key, cells }`. In a narrow window each cell shows its column's name. */
export function table(header, rows) {
  const cell = (content, at) => html("td", { "data-column": header[at] }, content);
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, header.map((name) => html("th", {}, name)))),
    html("tbody", {}, rows.map(({ key, cells }) => html("tr", { "data-key": key }, cells.map(cell)))),
  );
}

export function shortResource(resource) {
  return Object.hasOwn(SHORT, resource) ? SHORT[resource] : resource;
}

export function spelled({ resource, name }) {
  return name ? `${shortResource(resource)}/${name}` : resource;
}

export function keyOf({ resource, namespace = "", name }) {
  return `${resource}/${namespace}/${name}`;
}

/** The fragment for a view. Empty parameters are left out. */
export function address(selection) {
  return `#${new URLSearchParams(Object.entries(selection).filter(([, value]) => value))}`;
}

export function link(selection, ...text) {
  return html("a", { href: address(selection) }, text.length ? text : spelled(selection));
}

/** Links to the variants of a view, the `current` one marked. `choices` are `[name, text, selection]`. */
export function tabs(label, current, choices) {
  const tab = ([name, text, selection]) =>
    html("a", { href: address(selection), "aria-current": name === current && "page" }, text);
  return html("nav", { class: "tabs", "aria-label": label }, choices.map(tab));
}

export function duration(seconds) {
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? UNITS.at(-1);
  return `${Math.floor(seconds / size)}${unit}`;
}

export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

export function time(text) {
  return html("time", { datetime: text, title: text }, new Date(text).toLocaleString());
}
