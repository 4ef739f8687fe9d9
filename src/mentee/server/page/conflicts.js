// Lessons that a written rule or a new label may contradict.

import { get, pathOf } from "./api.js";
import { card, caution, h, link, soft } from "./dom.js";
import { queueView } from "./queue-view.js";
import { teach } from "./reviewer.js";
import { counted, nameOf } from "./text.js";

/** One item for each lesson, though several rules may cover it. */
async function load(task) {
  const { conflicts: found, revision } = await get(`${pathOf(task)}/conflicts`);
  const items = found.map(({ lesson, rule, label }) => ({
    ...lesson,
    key: lesson.id,
    revision,
    rule,
    likely: label === null ? [] : [label],
  }));
  return items.filter((item, position) => items.findIndex((one) => one.key === item.key) === position);
}

export async function conflictsCard(task) {
  const items = await load(task);
  const count = (rule) => items.filter((item) => item.rule === rule).length;
  const rules = [...new Set(items.map((item) => item.rule))];
  return (
    items.length > 0 &&
    card(
      "Lessons to check",
      rules.map((rule) => caution(`“${rule}” may contradict ${counted(count(rule), "lesson")}.`)),
      h("p", {}, link(task, "conflicts", `Review ${counted(items.length, "lesson")}`)),
    )
  );
}

export async function conflicts(task, signal) {
  const { elements, queue } = queueView(task, signal, {
    title: "Lessons to check",
    noun: "lesson",
    order: "the nearest to each rule first",
    empty: "No lesson is left to check against your rules and labels.",
    accept: "Keep",
    lead: "Labelled ",
    remark: ({ rule, likely }) =>
      soft(`You wrote “${rule}”`, likely.length > 0 && `, so it may be ${nameOf(task, likely[0])}.`),
    async load() {
      const items = await load(task);
      return { items, total: items.length };
    },
    // With new metadata, keeping a label enters the lesson's history even if a person gave that very label.
    save: ({ input, options, revision }, label, note) =>
      teach(
        task,
        `${pathOf(task)}/correct`,
        { input, options, label, note, metadata: { mentee_revision: task.revision } },
        revision,
      ),
  });
  await queue.load();
  return elements;
}
