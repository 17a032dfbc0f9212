// Building elements. Strings always become text nodes, so no name or message can be markup.

const SHORT = {
  "customresourcedefinitions.apiextensions.k8s.io": "crd",
  namespaces: "ns",
};

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function note(text) {
  return html("p", { class: "quiet" }, text);
}

export function table(header, rows) {
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, row("th", header), ...rows.map((cells) => row("td", cells)));
}

export function shortResource(resource) {
  return Object.hasOwn(SHORT, resource) ? SHORT[resource] : resource;
}

export function spelled({ resource, name }) {
  return `${shortResource(resource)}/${name}`;
}

/** The fragment that selects an object, or a type. */
export function address(selection) {
  return `#${new URLSearchParams(selection)}`;
}
