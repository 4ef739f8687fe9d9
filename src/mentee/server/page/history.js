// A task's changes, each of which can be undone, and its snapshots.

import { call, get, pathOf, post } from "./api.js";
import { confirmed } from "./dialog.js";
import { button, card, caution, chip, fill, h, row, say, sayOnceDrawn, soft, table } from "./dom.js";
import { capitalised, counted, inputText, listed, nameOf, shortened, valueText, when } from "./text.js";

const PAGE = 50;
const ROWS_COMPARED = 20;
const CONFLICTS_SHOWN = 5;
const KINDS = {
  learn: "Taught",
  correction: "Checked by a person",
  import: "Imported",
  labels: "Edited labels",
  guidance: "Edited rules",
  instruction: "Edited the instruction",
  revert: "Reverted",
};

/** Undoes a change, calls `redraw` with the sentences on what it had to leave, and then says what it did. */
export async function undoChange(task, change, redraw) {
  const { removed, restored, conflicts } = await post(`${pathOf(task)}/undo`, { change });
  const parts = [
    "Undone.",
    removed > 0 && `Removed ${counted(removed, "lesson")}.`,
    restored > 0 && `Restored ${counted(restored, "lesson")}.`,
    conflicts.length > 0 && "What later changes say or rely on stays.",
  ];
  await sayOnceDrawn(parts.filter(Boolean).join(" "), redraw(conflicts));
}

export async function history(task) {
  const changes = await changesCard(task, () => snapshots.draw());
  const snapshots = await snapshotsCard(task, changes.draw);
  return [h("h1", {}, "History"), snapshots.element, changes.element];
}

async function changesCard(task, drawSnapshots) {
  const [list, left] = [h("div"), h("div", { "aria-live": "polite" })];
  let limit = PAGE;

  async function draw() {
    const { changes, revision } = await get(`${pathOf(task)}/changes`, { limit: limit + 1 });
    const shown = changes.slice(0, limit);
    task.revision = revision;
    fill(
      list,
      changes.length ? shown.map(changeView) : soft("Nothing has been changed yet."),
      changes.length > limit && button("Show older changes", showMore),
    );
  }

  function showMore() {
    limit += PAGE;
    return draw();
  }

  async function undo(change) {
    const details = `${titleOf(change)}. Later changes stay, and you can undo this too.`;
    if (!(await confirmed(`Undo change ${change.number}?`, details, "Undo it"))) return;
    await undoChange(task, change.number, drawUndone);
  }

  async function drawUndone(conflicts) {
    const unlisted = conflicts.length - CONFLICTS_SHOWN;
    fill(
      left,
      conflicts.slice(0, CONFLICTS_SHOWN).map((conflict) => caution(conflict)),
      unlisted > 0 && soft(`The same goes for ${unlisted.toLocaleString()} more.`),
    );
    await Promise.all([draw(), drawSnapshots()]);
  }

  function changeView(change) {
    const author = change.author && change.author !== "http" && `, by ${change.author}`;
    const description = [
      h("p", {}, h(change.undone_by ? "del" : "span", {}, titleOf(change))),
      soft(`Change ${change.number}, ${when(change.at)}`, author),
    ];
    const action = change.undone_by ? chip("undone") : button("Undo", () => undo(change), ".writes");
    const made = change.snapshots.toReversed().map((name) => h("p.item", {}, chip(`Snapshot ${name}`)));
    return [made, h("div.item.split.change", {}, h("div", {}, description), action)];
  }

  await draw();
  return { element: card("Changes", left, list), draw };
}

const titleOf = ({ kind, summary }) =>
  kind === "undo" ? capitalised(summary) : `${KINDS[kind] ?? capitalised(kind)}: ${summary}`;

async function snapshotsCard(task, drawChanges) {
  const path = `${pathOf(task)}/snapshots`;
  const list = h("div");
  const name = h("input", {
    required: true,
    maxLength: 100,
    placeholder: "A name, such as v1",
    "aria-label": "Name of the snapshot",
  });

  const compared = new Set();

  async function draw() {
    fill(list, await Promise.all((await get(path)).snapshots.reverse().map(snapshotView)));
  }

  const drawBoth = () => Promise.all([draw(), drawChanges()]);

  async function make() {
    await post(path, { name: name.value.trim() });
    name.value = "";
    await sayOnceDrawn("The snapshot is made.", drawBoth());
  }

  async function snapshotView(snapshot) {
    const own = `${path}/${encodeURIComponent(snapshot.name)}`;
    const difference = h("div", { "aria-live": "polite" });
    async function compare() {
      compared.add(snapshot.name);
      fill(difference, differenceView(task, await get(`${own}/difference`)));
    }
    if (compared.has(snapshot.name)) await compare();
    async function remove() {
      const details =
        "Applications that answer from it will no longer find it. The task itself stays as it is.";
      if (await confirmed(`Delete the snapshot “${snapshot.name}”?`, details, "Delete it"))
        await call("DELETE", own).then(drawBoth);
    }
    async function revert() {
      const details = "Its lessons, labels, instruction and rules become as they were then. You can undo this.";
      if (!(await confirmed(`Put the task back to “${snapshot.name}”?`, details, "Put it back"))) return;
      const { change } = await post(`${own}/revert`, {}, task.revision).finally(drawBoth);
      say(change ? "The task is as it was then." : "Nothing had changed since.");
    }
    return h(
      "div.item.snapshot",
      {},
      h("p", {}, h("b", {}, snapshot.name), " ", snapshot.is_latest && chip("latest")),
      soft(
        `${counted(snapshot.lessons, "lesson")} and ${counted(snapshot.rules, "rule")}, ${when(snapshot.at)}`,
      ),
      row(
        button("What has changed since", compare),
        button("Put the task back to this", revert, ".writes"),
        !snapshot.is_latest &&
          button("Make it the latest", () => post(`${own}/make-latest`).then(draw), ".writes"),
        button("Delete", remove, ".writes"),
      ),
      difference,
    );
  }

  await draw();
  const element = card(
    "Snapshots",
    soft(
      "A snapshot freezes the task as it is now, and you can put the task back to it. ",
      "Which one is the latest matters only to applications that are set to answer from the latest snapshot.",
    ),
    h("form.row.writes", { onsubmit: make }, name, h("button", {}, "Make a snapshot")),
    list,
  );
  return { element, draw };
}

/** A label on one line. In a record, the fields that differ from the other's are marked. */
function marked(task, label, other) {
  if (!task.fields) return nameOf(task, label);
  const names = Object.keys({ ...label, ...other });
  const text = (record, name) => `${name}: ${valueText(record[name] ?? "none")}`;
  const shown = names.filter((name) => (label[name] ?? other[name] ?? null) !== null);
  const part = (name) => h(text(label, name) === text(other, name) ? "div" : "mark", {}, text(label, name));
  return h("div.marked", {}, shown.map(part));
}

function differenceView(task, difference) {
  const { added, removed, relabelled, rules_added: rulesAdded, rules_removed: rulesRemoved } = difference;
  const line = (lesson, then, now) => [shortened(inputText(lesson.input)), then, now];
  const lessons = [
    ...relabelled.map((lesson) =>
      line(lesson, marked(task, lesson.earlier_label, lesson.label), marked(task, lesson.label, lesson.earlier_label)),
    ),
    ...added.map((lesson) => line(lesson, "–", nameOf(task, lesson.label))),
    ...removed.map((lesson) => line(lesson, nameOf(task, lesson.label), "–")),
  ];
  return [
    h("p", {}, `Lessons: ${added.length} new, ${relabelled.length} relabelled, ${removed.length} removed.`),
    lessons.length > 0 && table(["Input", "Then", "Now"], lessons.slice(0, ROWS_COMPARED)),
    lessons.length > ROWS_COMPARED && soft(`These are the first ${ROWS_COMPARED}.`),
    difference.instruction && h("p", {}, `The instruction is now: ${difference.instruction[1] ?? "none"}`),
    difference.labels_changed.length > 0 &&
      h("p", {}, `Labels that differ: ${listed(difference.labels_changed)}.`),
    rulesAdded.map((rule) => h("p", {}, "New rule: ", h("ins", {}, rule))),
    rulesRemoved.map((rule) => soft("Removed rule: ", h("del", {}, rule))),
  ];
}
