// Finding, editing and forgetting lessons.

import { answerBox, correctionIn } from "./answer-box.js";
import { labelView } from "./answers.js";
import { call, get, pathOf, post } from "./api.js";
import { confirmed } from "./dialog.js";
import { button, fill, h, sayOnceDrawn, select, soft, turns } from "./dom.js";
import { teach } from "./reviewer.js";
import { counted, inputText, isGenerated, nameOf } from "./text.js";

const PAGE = 50;
const SIMILAR_SHOWN = 10;

export function lessonView(task, lesson) {
  const { critique } = lesson;
  return [
    h("p.text", {}, inputText(lesson.input), lesson.options && `\n${lesson.options.join(" / ")}`),
    h(
      "div.answer",
      {},
      labelView(task, lesson.label),
      lesson.source !== "file" && h("span.soft", {}, " checked by a person"),
    ),
    lesson.note && h("p", {}, `Reason: ${lesson.note}`),
    critique && soft(`${critique.local_reason} ${critique.global_reason}`),
  ];
}

export async function lessons(task) {
  const words = h("input", { type: "search", placeholder: "Words to look for", "aria-label": "Search" });
  const names = task.labels.map(({ name }) => [name, name]);
  const label = select([["", "All labels"], ...names], { "aria-label": "Label", onchange: search });
  const [summary, list, pages] = [h("div.row", { "aria-live": "polite" }), h("div"), h("div.row")];
  const nextTurn = turns();
  let asked, onPage;

  function search() {
    asked = { query: words.value.trim(), label: label.value };
    return showPage(0);
  }

  async function load(query) {
    const isLatest = nextTurn();
    const found = await get(`${pathOf(task)}/lessons`, { ...asked, ...query });
    if (isLatest())
      fill(
        list,
        found.lessons.map((lesson) => editable(task, { ...lesson, revision: found.revision }, recount)),
      );
    return isLatest() && found;
  }

  async function showPage(offset) {
    const found = await load({ by_meaning: false, limit: PAGE, offset });
    if (found) showCounts({ offset, end: offset + found.lessons.length, total: found.total });
  }

  /** A lesson that is forgotten, or edited so that it no longer matches, moves the later ones up. */
  async function recount() {
    const search = asked;
    const { total } = await get(`${pathOf(task)}/lessons`, { ...asked, by_meaning: false, limit: 1 });
    if (onPage && search === asked)
      showCounts({ ...onPage, end: Math.max(onPage.end - Math.max(onPage.total - total, 0), onPage.offset), total });
  }

  function showCounts(counts) {
    onPage = counts;
    const { offset, end, total } = counts;
    const all = counted(total, "lesson");
    const range = end > offset && end - offset < total ? `${offset + 1} to ${end} of ${all}.` : `${all}.`;
    fill(
      summary,
      soft(total ? range : "No lesson matches."),
      asked.query && button("Look for a similar meaning", showSimilar),
    );
    fill(
      pages,
      offset > 0 && button("Previous page", () => turnTo(Math.max(offset - PAGE, 0))),
      end < total && button("Next page", () => turnTo(end)),
    );
  }

  async function turnTo(offset) {
    await showPage(offset);
    document.querySelector("main").focus();
    scrollTo(0, 0);
  }

  async function showSimilar() {
    if (!(await load({ by_meaning: true, limit: SIMILAR_SHOWN }))) return;
    onPage = null;
    fill(summary, soft("These are the closest lessons, which need not be close."));
    fill(pages);
  }

  await search();
  const form = h(
    "form.row",
    { onsubmit: search },
    words,
    names.length > 0 && label,
    h("button", {}, "Search"),
  );
  return [h("h1", {}, "Lessons"), form, summary, list, pages];
}

function editable(task, lesson, onChanged) {
  const path = `${pathOf(task)}/lessons/${lesson.id}`;
  const root = h("article.card");
  const editButton = button("Edit", edit);
  const show = () =>
    fill(root, lessonView(task, lesson), h("div.row.writes", {}, editButton, button("Forget", forget)));

  function stopEditing() {
    show();
    editButton.focus();
  }

  function edit() {
    const box = answerBox(task);
    const note = h("input", {
      value: lesson.note ?? "",
      placeholder: "Why? (optional)",
      "aria-label": "Reason",
    });
    box.offer(lesson.options);
    box.show(lesson.label);

    async function save() {
      const label = await correctionIn(box);
      if (label === null) return;
      const { input, options, revision } = lesson;
      const isUnchanged = task.fields ? !Object.keys(label).length : nameOf(task, label) === nameOf(task, lesson.label);
      const isReworded = note.value.trim() !== (lesson.note ?? "");
      if (isUnchanged && isReworded) {
        lesson = await call("PUT", `${path}/note`, { json: { note: note.value }, query: { revision } });
      } else {
        // In a record, a colleague's edit of another field or of the reason is no obstacle, and stays.
        const reason = task.fields && !isReworded ? (await get(path)).note : note.value;
        const json = { input, options, label, note: reason };
        lesson = await teach(task, `${pathOf(task)}/correct`, json, task.fields ? null : revision);
      }
      stopEditing();
      await sayOnceDrawn(["Saved.", ...(lesson.notices ?? [])].join(" "), onChanged());
    }

    const form = h(
      "form.row",
      { onsubmit: save },
      box.elements,
      note,
      h("button.main", {}, "Save"),
      button("Cancel", stopEditing),
    );
    fill(root, lessonView(task, lesson), form);
    box.focus();
  }

  async function forget() {
    const derived = isGenerated(task) ? "labelled files and answers to review" : "labelled files";
    const details = `The rules drawn from it, and the task's ${derived}, go too. This cannot be undone.`;
    if (!(await confirmed("Forget this lesson for good?", details, "Forget it"))) return;
    const toCheck = (await post(`${pathOf(task)}/forget`, { ids: [lesson.id] })).pinned_rules_to_check;
    root.remove();
    const check = toCheck.length ? ` Check these pinned rules, which came from it: ${toCheck.join(" ")}` : "";
    await sayOnceDrawn(`Forgotten.${check}`, onChanged());
  }

  return show();
}
