// The frame: signing in, choosing a task, and showing the view that the address names.

import { SignInNeeded, get, hasToken, pathOf, setToken } from "./api.js";
import { card, button, field, fill, h } from "./dom.js";
import { files, newTask } from "./files.js";
import { guidance } from "./guidance.js";
import { lessons } from "./lessons.js";
import { overview } from "./overview.js";
import { review, suspects } from "./review.js";
import { tryIt } from "./try.js";

const VIEWS = {
  overview: ["Overview", overview],
  try: ["Try", tryIt],
  review: ["Review", review],
  suspects: ["Suspects", suspects],
  lessons: ["Lessons", lessons],
  guidance: ["Guidance", guidance],
  files: ["Files", files],
};
const header = document.querySelector("header");
const main = document.querySelector("main");
let leaving = new AbortController();

const address = (task, view) => `#${view}/${encodeURIComponent(task)}`;

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  let content;
  try {
    content = await currentView(signal);
  } catch (error) {
    content = error instanceof SignInNeeded || hasToken() && /may not read/.test(error.message) ? signIn() : h("p.bad", {}, error.message);
  }
  if (signal.aborted) return;
  fill(main, content);
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

async function currentView(signal) {
  const { tasks, access } = await get("tasks");
  const [wanted, encoded = ""] = location.hash.slice(1).split("/");
  const name = tasks.find((task) => encodeURIComponent(task) === encoded) ?? tasks[0];
  const view = wanted === "new" || !name ? "new" : wanted in VIEWS ? wanted : "overview";
  document.body.dataset.access = access;
  drawHeader(tasks, name, view);
  if (view === "new") return newTask((task) => (location.hash = address(task, "files")));
  return VIEWS[view][1](await get(pathOf(name)), signal);
}

function drawHeader(tasks, name, view) {
  const choose = (event) => (location.hash = address(event.target.value, view === "new" ? "overview" : view));
  const link = ([key, [title]]) => h("a", { href: address(name, key), "aria-current": key === view ? "page" : null }, title);
  fill(
    header,
    h("strong", {}, "mentee"),
    name && h("select", { "aria-label": "Task", onchange: choose }, tasks.map((value) => h("option", { value, selected: value === name }, value))),
    name && h("nav", {}, Object.entries(VIEWS).map(link), h("a.writes", { href: "#new", "aria-current": view === "new" ? "page" : null }, "New task")),
    hasToken() && button("Sign out", () => (setToken(""), show())),
  );
}

function signIn() {
  const token = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  fill(header, h("strong", {}, "mentee"));
  return card(
    "Sign in",
    hasToken() && h("p.bad", {}, "That token does not open this page. Ask whoever runs the server for one."),
    h("form", { onsubmit: () => (setToken(token.value.trim()), show()) }, field("Token", token), h("button.main", {}, "Sign in")),
  );
}

addEventListener("hashchange", show);
show();
