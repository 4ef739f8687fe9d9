// Learning from a file: what it would do is shown first.

import { describedFields } from "./answers.js";
import { pathOf } from "./api.js";
import { confirmed } from "./dialog.js";
import { button, caution, fill, h, problem, row, soft, table, turns } from "./dom.js";
import { counted, inputText, listed, nameOf, outcomesText, shortened } from "./text.js";

/**
 * A form that previews again whenever one of its `choices` changes, and can be sent only as previewed.
 *
 * `task` is null for a new one, which is previewed under `unusedName`. `query()` gives what the choices say, or
 * null while some are missing. `learn` gets that query. `chooseKind` settles whether a new task is one of free text.
 */
export function teachingForm({ task, unusedName, send, choices, more, query, learn, chooseKind }) {
  const outcome = h("div.outcome", { "aria-live": "polite" });
  const submit = h("button.main", {}, "Learn");
  const nextTurn = turns();
  let previewed;
  let hasNewLabels = false;

  async function preview() {
    const isLatest = nextTurn();
    const chosen = query();
    submit.disabled = true;
    fill(outcome, soft(chosen ? "Checking…" : "Choose the columns to see what this file would do."));
    if (!chosen) return;
    try {
      const reply = await send(`${pathOf(task ?? unusedName)}/files/learn`, { ...chosen, new_labels: hasNewLabels, dry_run: true });
      if (!isLatest()) return;
      previewed = reply;
      fill(outcome, outcomeView(task, reply));
      submit.disabled = false;
    } catch (error) {
      if (!isLatest()) return;
      const { suggested_kind: kind, near_miss: nearMiss } = error.body ?? {};
      fill(
        outcome,
        kind === "text" ? freeTextOffer(chooseKind) : problem(nearMiss ?? error.message),
        nearMiss && button("It is a label of its own", declareNew),
      );
    }
  }

  function declareNew() {
    hasNewLabels = true;
    return preview();
  }

  async function finish() {
    const { relabelled } = previewed.lessons;
    const details = "Their labels are replaced by those in this file. You can undo it under History.";
    if (
      relabelled &&
      !(await confirmed(`Relabel ${counted(relabelled, "lesson")}?`, details, "Relabel them"))
    )
      return;
    const storing = soft("Storing the lessons… The first time, it may have to download a model.");
    outcome.append(storing);
    await learn({ ...query(), new_labels: hasNewLabels }).finally(() => storing.remove());
  }

  preview();
  return h(
    "form",
    { onsubmit: finish },
    h("div", { onchange: preview }, choices),
    more,
    outcome,
    h("p", {}, submit),
  );
}

function freeTextOffer(chooseKind) {
  return [
    caution(
      "Nearly every row has an answer of its own. If this is the right column, the answers are probably free text, which the model learns to write.",
    ),
    row(
      button("Learn them as free text", () => chooseKind("text"), ".main"),
      button("Keep each as a label", () => chooseKind("labels")),
    ),
  ];
}

function outcomeView(task, { lessons, relabelled, new_labels: labels, new_fields: fields, notices }) {
  const hasLabels = task?.labels.length > 0;
  const example = (one) => [
    shortened(inputText(one.input)),
    shortened(nameOf(task, one.earlier_label), 160),
    shortened(nameOf(task, one.label), 160),
  ];
  return [
    h("p", {}, h("b", {}, `Lessons: ${outcomesText(lessons)}.`)),
    labels.length > 0 &&
      (hasLabels ? caution(`New labels: ${listed(labels)}.`) : h("p", {}, `Labels: ${listed(labels)}.`)),
    fields.length > 0 && [
      task?.fields ? caution("These fields are new:") : h("p", {}, "Fields:"),
      describedFields(fields),
    ],
    relabelled.length > 0 && [
      caution(
        `This changes ${counted(lessons.relabelled, "lesson")} that the task has already. Is it the right label column?`,
      ),
      table(["Input", "Label now", "Label in this file"], relabelled.map(example)),
    ],
    notices.map((notice) => h("p", {}, notice)),
  ];
}
