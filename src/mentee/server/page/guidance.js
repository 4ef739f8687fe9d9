// A task's rules, and their earlier versions.

import { call, get, pathOf, post } from "./api.js";
import { conflictsCard } from "./conflicts.js";
import { button, card, chip, fill, h, problem, row, sayOnceDrawn, soft, turns } from "./dom.js";
import { evidenceView } from "./evidence.js";
import { instructionCard } from "./instruction.js";
import { JobList } from "./jobs.js";
import { meaningsCard } from "./meanings.js";
import { counted, when } from "./text.js";

const MAX_RULE_LENGTH = 400;

export async function guidance(task, signal) {
  const path = `${pathOf(task)}/guidance`;
  const [rules, history, toCheck] = [h("div"), h("div"), h("div", { "aria-live": "polite" })];
  const nextTurn = turns();
  const added = h("input", {
    required: true,
    maxLength: MAX_RULE_LENGTH,
    placeholder: "A rule of your own",
    "aria-label": "New rule",
  });
  const jobs = new JobList(task, signal, {
    title: "Work",
    kind: "distil",
    limit: 1,
    onStep: () => draw().catch(() => {}),
  });
  /** What has been typed and not saved, by the text of the rule that it rewords. */
  const drafts = new Map();
  let shownVersion;

  async function change(method, part, json, onSaved = () => {}) {
    const request = call(method, `${path}/${part}`, { json, query: { version: shownVersion } });
    const { notices = [] } = await request.catch(async (error) => {
      await draw();
      throw error;
    });
    onSaved();
    const done = method === "DELETE" ? "Removed. You can undo it under History." : "Saved.";
    await sayOnceDrawn([done, ...notices].join(" "), draw());
  }

  function ruleView(rule, position) {
    const unsaved = h("span.soft", { hidden: !drafts.has(rule.text) }, "not saved yet");
    const box = ruleBox(drafts.get(rule.text) ?? rule.text, `Rule ${position + 1}`, () => {
      if (box.value === rule.text) drafts.delete(rule.text);
      else drafts.set(rule.text, box.value);
      unsaved.hidden = !drafts.has(rule.text);
    });
    const send = (method, json) =>
      change(method, `rules/${position + 1}`, json, () => drafts.delete(rule.text));
    return h(
      "div.item.rule",
      {},
      box,
      row(
        button("Save", () => send("PATCH", { text: box.value }), ".writes"),
        button(
          rule.pinned ? "Unpin" : "Pin",
          () => send("PATCH", { text: drafts.get(rule.text), pinned: !rule.pinned }),
          ".writes",
        ),
        button("Remove", () => send("DELETE"), ".writes"),
        rule.pinned && chip("pinned"),
        rule.in_use ? chip("in use") : h("span.soft", {}, "Not in use: it changes no answer."),
        h("span.soft", {}, rule.lessons ? `from ${counted(rule.lessons, "lesson")}` : "written by a person"),
        unsaved,
      ),
      evidenceView(task, rule),
    );
  }

  /** A rule may go while it is being reworded, when the rules are drawn again or another person edits them. */
  function strandedView([original, text]) {
    const box = ruleBox(text, "Your wording of a rule that has gone", () => drafts.set(original, box.value));
    const discard = () => drafts.delete(original);
    return h(
      "div.item",
      {},
      box,
      row(
        button("Add it as a new rule", () => change("POST", "rules", { text: box.value }, discard)),
        button("Discard", () => discard() && draw()),
        h("span.soft", {}, "The rule that you were rewording has gone."),
      ),
    );
  }

  function versionView(version, position, all) {
    const [now, before] = [textsOf(version), textsOf(all[position + 1])];
    const rollBack = () => change("POST", `versions/${version.version}/roll-back`);
    return h(
      "details.item",
      {},
      h(
        "summary",
        {},
        `Version ${version.version}: ${version.change} `,
        h("span.soft", {}, when(version.at)),
      ),
      now.map((text) => h("p", {}, before.includes(text) ? text : h("ins", {}, text))),
      before.filter((text) => !now.includes(text)).map((text) => soft(h("del", {}, text))),
      position > 0 && button("Roll back to this version", rollBack, ".writes"),
    );
  }

  async function draw() {
    const { versions } = await get(`${path}/versions`);
    const [latest] = versions;
    const stranded = [...drafts].filter(([original]) => !textsOf(latest).includes(original));
    shownVersion = latest?.version;
    fill(rules, latest?.rules.map(ruleView), stranded.map(strandedView));
    fill(history, latest && card("Versions", versions.map(versionView)));
    void drawConflicts(latest?.rules ?? []);
  }

  /** Looking for them needs the embedder, so the rules do not wait for it. */
  async function drawConflicts(current) {
    const isLatest = nextTurn();
    const isWritten = current.some((rule) => rule.pinned) || task.labels.some((label) => label.description);
    const failure = (error) =>
      problem(`The lessons could not be checked against your rules. ${error.message}`);
    const found = isWritten && (await conflictsCard(task).catch(failure));
    if (isLatest()) fill(toCheck, found);
  }

  const add = () => change("POST", "rules", { text: added.value }, () => (added.value = ""));
  const distil = () => post(`${path}/distil`).then(() => jobs.refresh());
  await Promise.all([draw(), jobs.refresh()]);
  return [
    h("h1", {}, "Guidance"),
    instructionCard(task),
    card(
      "Rules",
      soft(
        "Every input is checked against the rules that you write or pin. ",
        "A rule that was drawn from the lessons is used only if it has been shown to help.",
      ),
      rules,
      h("form.row.writes", { onsubmit: add }, added, h("button.main", {}, "Add")),
      button("Draw rules from the lessons", distil, ".writes"),
    ),
    jobs.element,
    toCheck,
    task.labels.length > 0 && meaningsCard(task, draw),
    history,
  ];
}

const textsOf = (version) => (version?.rules ?? []).map((rule) => rule.text);
const ruleBox = (value, title, oninput) =>
  h("textarea", { value, rows: 2, maxLength: MAX_RULE_LENGTH, "aria-label": title, oninput });
