// The frame: signing in, choosing a task, and showing the view that the address names.

import { agent } from "./agent.js";
import { get, hasToken, pathOf, setToken, whenTokenExpires } from "./api.js";
import { conflicts } from "./conflicts.js";
import { disputes } from "./disputes.js";
import { addressOf, button, card, caution, fill, h, link, problem, select } from "./dom.js";
import { files } from "./files.js";
import { guidance } from "./guidance.js";
import { history } from "./history.js";
import { lessons } from "./lessons.js";
import { newTask } from "./new-task.js";
import { overview } from "./overview.js";
import { review, suspects } from "./review.js";
import { settings } from "./settings.js";
import { signInAgain, signInCard } from "./sign-in.js";
import { isGenerated } from "./text.js";
import { tryIt } from "./try.js";

// Each gets the task, a signal that is aborted when the person leaves the view, and `showInstead`.
const TASK_VIEWS = new Map([
  ["overview", ["Overview", overview]],
  ["files", ["Files", files]],
  ["review", ["Review", review]],
  ["suspects", ["Suspects", suspects]],
  ["disputes", ["Disputes", disputes]],
  ["try", ["Try", tryIt]],
  ["lessons", ["Lessons", lessons]],
  ["guidance", ["Guidance", guidance]],
  ["history", ["History", history]],
  ["settings", ["Settings", settings]],
  ["conflicts", [null, conflicts]], // It has no tab, and Guidance leads to it.
]);
// Each gets what the server says of itself.
const SERVER_VIEWS = new Map([
  ["new", ["New task", newTask]],
  ["ask", ["Ask", agent]],
]);

const header = document.querySelector("header");
const main = document.querySelector("main");
let leaving = new AbortController();

async function show() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  document.querySelector("dialog")?.close();
  whenTokenExpires(async () => false);
  fill(main, h("p.soft.loading", {}, "Loading…"));
  const content = await currentView(signal).catch(errorView);
  if (signal.aborted) return;
  fill(main, content);
  whenTokenExpires(signInAgain);
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

/** Replaces the address, and resolves when its view is on the screen. */
function showInstead(address) {
  window.history.replaceState(null, "", address);
  return show();
}

async function currentView(signal) {
  const server = await get("tasks");
  if (signal.aborted) return null;
  const [wanted, encoded] = location.hash.slice(1).split("/");
  const name = encoded ? decoded(encoded) : server.tasks[0];
  const isKnown = server.tasks.includes(name);
  const view = viewFor(wanted, name);
  document.body.dataset.access = server.access;
  const task = isKnown && TASK_VIEWS.has(view) ? await get(pathOf(name)) : null;
  if (signal.aborted) return null;
  drawHeader(server.tasks, task, view);
  if (SERVER_VIEWS.has(view)) return SERVER_VIEWS.get(view)[1](server);
  if (!isKnown) return missingTask(name, server.tasks);
  return [server.snapshot && snapshotNote(task, server.snapshot), await TASK_VIEWS.get(view)[1](task, signal, showInstead)];
}

function snapshotNote(task, name) {
  const which = name === "latest" ? "the latest snapshot" : `the snapshot “${name}”`;
  const when = name === "latest" ? ["once you ", link(task, "history", "make a new snapshot")] : "once the server is set to a newer one";
  return caution(`Answers come from ${which}. What you teach is kept, and changes them only `, when, ".");
}

function viewFor(wanted, name) {
  if (SERVER_VIEWS.has(wanted)) return wanted;
  if (!name) return "new";
  return TASK_VIEWS.has(wanted) ? wanted : "overview";
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** `task` is null where none is open. */
function drawHeader(tasks, task, view) {
  const name = task?.task;
  const current = view === "conflicts" ? "guidance" : view;
  const tab = (key, title, href) => h("a", { href, "aria-current": key === current ? "page" : null }, title);
  const hasTab = ([key, [title]]) => title && !(key === "suspects" && isGenerated(task));
  const open = (event) =>
    (location.hash = addressOf(event.target.value, name && view !== "suspects" ? current : "overview"));
  const choices = tasks.map((other) => [other, other]);
  if (!name) choices.unshift(["", "Tasks…"]);
  document.title = name ? `${name} – mentee` : "mentee";
  fill(
    header,
    h(
      "div.row",
      {},
      h("strong", {}, "mentee"),
      tasks.length > 0 && select(choices, { "aria-label": "Task", value: name ?? "", onchange: open }),
      h(
        "nav",
        { "aria-label": "Server" },
        [...SERVER_VIEWS].map(([key, [title]]) => tab(key, title, `#${key}`)),
      ),
      hasToken() && button("Sign out", () => signInWith("")),
    ),
    name &&
      h(
        "nav",
        { "aria-label": "This task" },
        [...TASK_VIEWS].filter(hasTab).map(([key, [title]]) => tab(key, title, addressOf(name, key))),
      ),
  );
}

function missingTask(name, tasks) {
  return [
    h("h1", {}, "No such task"),
    card(
      null,
      h("p", {}, `There is no task “${name}”. It may have been renamed or deleted.`),
      h(
        "ul",
        {},
        tasks.map((task) => h("li", {}, link(task, "overview", task))),
      ),
    ),
  ];
}

function errorView(error) {
  const needsToken = error.status === 401 || (error.status === 403 && hasToken());
  return needsToken ? signInForm() : card(null, problem(error.message), button("Try again", show));
}

function signInForm() {
  fill(header, h("div.row", {}, h("strong", {}, "mentee")));
  return signInCard(show);
}

function signInWith(token) {
  setToken(token);
  return show();
}

addEventListener("hashchange", show);
show();
