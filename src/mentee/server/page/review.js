// The two queues: answers that the server was least sure of, and lessons whose labels look wrong.

import { get, pathOf } from "./api.js";
import { soft } from "./dom.js";
import { JobList } from "./jobs.js";
import { queueView } from "./queue-view.js";
import { guestName, teach } from "./reviewer.js";
import { isGenerated, nameOf, percent } from "./text.js";

const MILLISECONDS_BETWEEN_LOOKS = 3000;

export async function review(task, signal) {
  const source = {
    title: "Review",
    noun: "answer",
    order:
      isGenerated(task) && !task.fields?.every((one) => one.choices.length)
        ? "oldest first"
        : "least sure first, mixed with audits",
    empty: "Nothing is waiting. Answers come here when a file is labelled or an application asks.",
    accept: "Accept",
    lead: "Its answer: ",
    aside: (item) => item.confidence !== null && ` ${percent(item.confidence)} sure`,
    remark: (item) => [
      item.unfamiliar && soft("This input is unlike every lesson."),
      item.audit &&
        soft("An audit, drawn at random to measure accuracy. Do not skip it: if no label fits, type a new one."),
    ],
    async load(limit, keeping) {
      const query = { limit, keeping, reviewer: guestName() }; // It stays when a name is typed.
      const { answers, total, revision } = await get(`${pathOf(task)}/review`, query);
      return { items: answers.map((answer) => ({ ...answer, key: answer.question, revision })), total };
    },
    save: (item, label, note) => teach(task, "feedback", { answer_id: item.id, label, note }, item.revision),
  };
  const { elements, queue } = queueView(task, signal, source);
  const jobs = new JobList(task, signal, {
    title: "Rows to label",
    kind: "suggest",
    limit: 1,
    onStep: () => queue.reload(),
  });
  await jobs.refresh(); // First, or a job could end unseen between the two.
  await queue.load();

  /** Answers may still be on their way, from a file or an application. */
  function lookAgain() {
    if (signal.aborted) clearInterval(timer);
    else if (!queue.waiting && !queue.isSaving) queue.load().catch(() => {});
  }
  const timer = setInterval(lookAgain, MILLISECONDS_BETWEEN_LOOKS);
  return [elements, jobs.element];
}

export async function suspects(task, signal) {
  const { elements, queue } = queueView(task, signal, {
    title: "Suspect labels",
    noun: "label",
    order: "the most doubtful first",
    empty: "No label looks wrong.",
    accept: "Keep",
    lead: "Labelled ",
    aside: (item) => ` but it looks like ${nameOf(task, item.likely_label)}`,
    async load(limit) {
      const { suspects: found, revision } = await get(`${pathOf(task)}/suspects`, { limit });
      const items = found.map((lesson) => ({
        ...lesson,
        key: lesson.id,
        revision,
        likely: [lesson.likely_label].flat(),
      }));
      return { items, total: items.length };
    },
    save: ({ input, options, revision }, label, note) =>
      teach(task, `${pathOf(task)}/correct`, { input, options, label, note }, revision),
  });
  await queue.load();
  return elements;
}
