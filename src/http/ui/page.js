// Shows the view that the address names, keeps it up to date, and says when it is not.

import { address, html, note, update } from "./elements.js";
import { stuckView } from "./explanation.js";
import { objectsView, typesView } from "./lists.js";
import { objectView } from "./object.js";
import { SignedOut, meetServer, server } from "./server.js";
import { trashView } from "./trash.js";

const VIEWS = { stuck: stuckView, types: typesView, objects: objectsView, object: objectView, trash: trashView };
/** An answer that takes longer than this leaves what is shown marked as old. */
const PATIENCE_MILLISECONDS = 4000;
/** The pause after an answer is at least this many times as long as it took, so that the page is little load. */
const REST = 4;
const LONGEST_REST_MILLISECONDS = 30_000;
const SLOW = "The server has not answered yet. If this lasts, check that it is running, and look at its log.";
const TYPING_MILLISECONDS = 200;

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
/** Counts the refreshes. The answer to any but the last is dropped. */
let round = 0;
let timer;
let shownAt;

function currentSelection() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function viewOf({ view, resource, name }) {
  if (Object.hasOwn(VIEWS, view)) return view;
  if (name) return "object";
  return resource ? "objects" : "stuck";
}

/** With no `trouble`, what is shown is current. */
function showStatus(trouble = "") {
  const since = shownAt?.toLocaleTimeString();
  const current = server.cluster ? `${server.cluster}, read at ${since}` : "Live, read-only";
  const age = since ? ` What you see is from ${since}.` : "";
  update(byId("status"), [new Text(trouble ? "Not live" : current)]);
  update(byId("trouble"), [new Text(trouble + age)]);
  byId("trouble").hidden = !trouble;
  document.body.classList.toggle("stale", Boolean(trouble));
}

function troubleOf(error) {
  if (error instanceof SignedOut) return "Signed out. Run crdlite ui for a new link.";
  if (error.cause) return `The server fails: ${error.message}.`;
  const advice = server.cluster ? "If crdlite ui has ended, run it again" : "If it has moved to another port, run crdlite ui";
  return `Nothing answers at ${location.host}. ${advice} for a new link.`;
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const started = performance.now();
  const selection = currentSelection();
  const isStale = document.body.classList.contains("stale");
  const slow = () => mine === round && !isStale && showStatus(SLOW);
  const watchdog = setTimeout(slow, PATIENCE_MILLISECONDS);
  try {
    await meetServer();
    const content = html("div", {}, await VIEWS[viewOf(selection)](selection));
    if (mine !== round) return;
    update(main, [...content.childNodes]);
    byId("trash-link").hidden = Boolean(server.cluster);
    shownAt = new Date();
    showStatus();
  } catch (error) {
    if (mine !== round) return;
    showStatus(troubleOf(error));
  } finally {
    clearTimeout(watchdog);
  }
  const rest = Math.min(REST * (performance.now() - started), LONGEST_REST_MILLISECONDS);
  timer = setTimeout(() => document.hidden || refresh(), Math.max(1000 * server.refreshSeconds, rest));
}

/** Another page of the same list keeps its place. Anything else starts afresh. */
function navigate(event) {
  const withoutPages = (url) => url.replace(/&?pages=[^&]*/, "").replace(/#$/, "");
  if (!event || withoutPages(event.oldURL) !== withoutPages(event.newURL)) {
    main.replaceChildren(note("Loading…"));
    shownAt = undefined;
    scrollTo(0, 0);
  }
  const view = viewOf(currentSelection());
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
  }
  refresh();
}

async function copy(button) {
  const text = button.previousElementSibling;
  // The selection shows what was copied, and is the way to copy it where the clipboard is out of reach.
  getSelection().selectAllChildren(text);
  const isCopied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
  button.textContent = isCopied ? "Copied" : "Press Ctrl-C";
}

byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = address({ view: "objects", contains: event.target.elements.contains.value.trim() });
});
main.addEventListener("input", ({ target }) => {
  history.replaceState(null, "", address({ ...currentSelection(), pages: "", [target.name]: target.value.trim() }));
  clearTimeout(timer);
  round += 1;
  timer = setTimeout(refresh, TYPING_MILLISECONDS);
});
main.addEventListener("click", ({ target }) => target.matches("[data-copy]") && copy(target));
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
