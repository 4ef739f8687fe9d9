// A task's changes, each of which can be undone, and its snapshots.

import { call, get, pathOf, post } from "./api.js";
import { confirmed } from "./dialog.js";
import { button, card, caution, chip, fill, h, row, sayOnceDrawn, soft, table } from "./dom.js";
import { capitalised, counted, inputText, listed, nameOf, shortened, when } from "./text.js";

const PAGE = 50;
const ROWS_COMPARED = 20;
const CONFLICTS_SHOWN = 5;
const KINDS = {
  learn: "Taught",
  correction: "Checked by a person",
  import: "Imported",
  labels: "Edited labels",
  guidance: "Edited rules",
};

/** Undoes a change, calls `redraw` with the sentences on what it had to leave, and then says what it did. */
export async function undoChange(task, change, redraw) {
  const { removed, restored, conflicts } = await post(`${pathOf(task)}/undo`, { change });
  const parts = [
    "Undone.",
    removed > 0 && `Removed ${counted(removed, "lesson")}.`,
    restored > 0 && `Restored ${counted(restored, "lesson")}.`,
    conflicts.length > 0 && "What a later change touched stays as it is.",
  ];
  await sayOnceDrawn(parts.filter(Boolean).join(" "), redraw(conflicts));
}

export async function history(task) {
  const [changes, snapshots] = await Promise.all([changesCard(task), snapshotsCard(task)]);
  return [h("h1", {}, "History"), snapshots, changes];
}

async function changesCard(task) {
  const [list, left] = [h("div"), h("div", { "aria-live": "polite" })];
  let limit = PAGE;

  async function draw() {
    const { changes } = await get(`${pathOf(task)}/changes`, { limit: limit + 1 });
    const shown = changes.slice(0, limit).filter((change) => change.kind !== "undo");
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
    const details = `${titleOf(change)}. Later changes stay, and an undo cannot itself be undone.`;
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
    await draw();
  }

  function changeView(change) {
    const author = change.author && change.author !== "http" && `, by ${change.author}`;
    const description = [
      h("p", {}, h(change.undone_by ? "del" : "span", {}, titleOf(change))),
      change.input && h("p", {}, `“${shortened(inputText(change.input), 160)}”`),
      soft(`Change ${change.number}, ${when(change.at)}`, author),
    ];
    const action = change.undone_by ? chip("undone") : button("Undo", () => undo(change), ".writes");
    return h("div.item.split.change", {}, h("div", {}, description), action);
  }

  await draw();
  return card("Changes", left, list);
}

const titleOf = (change) => `${KINDS[change.kind] ?? capitalised(change.kind)}: ${change.summary}`;

async function snapshotsCard(task) {
  const path = `${pathOf(task)}/snapshots`;
  const list = h("div");
  const name = h("input", {
    required: true,
    maxLength: 100,
    placeholder: "A name, such as v1",
    "aria-label": "Name of the snapshot",
  });

  async function draw() {
    fill(list, (await get(path)).snapshots.reverse().map(snapshotView));
  }

  async function make() {
    await post(path, { name: name.value.trim() });
    name.value = "";
    await sayOnceDrawn("The snapshot is made.", draw());
  }

  function snapshotView(snapshot) {
    const own = `${path}/${encodeURIComponent(snapshot.name)}`;
    const difference = h("div", { "aria-live": "polite" });
    const compare = async () => fill(difference, differenceView(task, await get(`${own}/difference`)));
    async function remove() {
      const details =
        "Applications that answer from it will no longer find it. The task itself stays as it is.";
      if (await confirmed(`Delete the snapshot “${snapshot.name}”?`, details, "Delete it"))
        await call("DELETE", own).then(draw);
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
        !snapshot.is_latest &&
          button("Make it the latest", () => post(`${own}/make-latest`).then(draw), ".writes"),
        button("Delete", remove, ".writes"),
      ),
      difference,
    );
  }

  await draw();
  return card(
    "Snapshots",
    soft(
      "A snapshot freezes the task as it is now. Applications can answer from it while you go on teaching.",
    ),
    h("form.row.writes", { onsubmit: make }, name, h("button", {}, "Make a snapshot")),
    list,
  );
}

function differenceView(task, difference) {
  const { added, removed, relabelled, rules_added: rulesAdded, rules_removed: rulesRemoved } = difference;
  const line = (lesson, then, now) => [shortened(inputText(lesson.input)), then, now];
  const lessons = [
    ...relabelled.map((lesson) =>
      line(lesson, nameOf(task, lesson.earlier_label), nameOf(task, lesson.label)),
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
