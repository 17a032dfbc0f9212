// Asking the server, and writing commands that reach it.

import { html, note } from "./elements.js";

const TIMEOUT_MILLISECONDS = 300_000;
const NAMED_TYPES = 8;

export class SignedOut extends Error {}

/** What the server has said of itself. `cluster` is set if `crdlite ui` stands in for another cluster. */
export const server = { isKnown: false, cluster: "", program: [], flags: [], refreshSeconds: 1 };

/** The answer, or `{ refused, code }` with the server's message. Empty parameters are left out. */
export async function ask(route, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const response = await fetch(`../v1/${route}?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
  if (response.status === 401) throw new SignedOut();
  const body = await response.json();
  // A failure of the server says nothing of the objects, so what is shown stays, marked as old.
  if (response.status >= 500 || response.status === 429) throw new Error(body.message, { cause: response.status });
  return response.ok ? body : { refused: body.message, code: response.status };
}

export async function meetServer() {
  if (!server.isKnown) Object.assign(server, await ask("about"), { isKnown: true });
}

/** What `render` makes of an answer, or else the refusal. */
export function shown(answer, render) {
  return answer.refused ? note(answer.refused) : render(answer);
}

/** Names what some answers could not read. */
export function unread(...answers) {
  const all = Map.groupBy(answers.flatMap((answer) => answer.unread ?? []), ({ why }) => why);
  const item = ([why, entries]) => {
    const resources = [...new Set(entries.flatMap((entry) => entry.resources))];
    const more = resources.length > NAMED_TYPES ? ` and ${resources.length - NAMED_TYPES} more` : "";
    return html("li", {}, `${resources.slice(0, NAMED_TYPES).join(", ")}${more}: ${why}`);
  };
  const list = html("ul", {}, [...all].map(item));
  return all.size > 0 && html("aside", { id: "unread" }, "This may be incomplete:", list);
}

/**
 * A command with a button that copies it. It names this server, so it cannot act on the shell's current cluster,
 * and it has no `--reason`, so `crdlite release` asks for one.
 */
export function command(words) {
  const [first, ...rest] = words.filter((word, at) => word !== "--reason" && words[at - 1] !== "--reason");
  const program = first === "crdlite" && server.program.length ? server.program : [first];
  const url = server.cluster || location.origin + location.pathname.replace(/\/crdlite\/ui\/$/, "");
  const quoted = (word) => (/^[\w/.:=@,+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const all = [...program, ...rest, ...server.flags, "--server", url].map(quoted);
  return html(
    "div",
    { class: "command", "data-key": all.join(" ") },
    // Each word is a box, so that no line ends within one.
    html("pre", {}, all.map((word, at) => [at > 0 && " ", html("span", {}, word)])),
    html("button", { type: "button", "data-copy": "" }, "Copy"),
  );
}
