// The two queues: answers that the server was least sure of, and lessons whose labels look wrong.

import { get, pathOf, post } from "./api.js";
import { button, card, chip, fill, h, row, say, soft } from "./dom.js";
import { JobList } from "./jobs.js";
import { LabelBox } from "./labels.js";
import { Queue } from "./queue.js";
import { counted, inputText, nameOf, percent } from "./text.js";

const NUMBER_KEYS = 9;
const MILLISECONDS_BETWEEN_LOOKS = 3000;

export async function review(task, signal) {
  const source = {
    title: "Review",
    noun: "answer",
    order: "least sure first",
    empty: "Nothing is waiting. Answers come here when a file is labelled or an application asks.",
    accept: "Accept",
    describe: (item) => [
      "Its answer: ",
      chip(nameOf(task, item.label)),
      item.confidence !== null && ` ${percent(item.confidence)} sure`,
    ],
    async load(limit) {
      const { answers, total } = await get(`${pathOf(task)}/review`, { limit });
      return { items: answers.map((answer) => ({ ...answer, key: answer.question })), total };
    },
    save: (item, label, note) => post("feedback", { answer_id: item.id, label, note }),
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
    describe: (item) => [
      "Labelled ",
      chip(nameOf(task, item.label)),
      ` but it looks like ${nameOf(task, item.likely_label)}`,
    ],
    async load(limit) {
      const found = (await get(`${pathOf(task)}/suspects`, { limit })).suspects;
      const items = found.map((lesson) => ({
        ...lesson,
        key: lesson.id,
        likely: [lesson.likely_label].flat(),
      }));
      return { items, total: items.length };
    },
    save: ({ input, options }, label, note) =>
      post(`${pathOf(task)}/correct`, { input, options, label, note }),
  });
  await queue.load();
  return elements;
}

function queueView(task, signal, source) {
  const isTags = task.kind === "tags";
  const undo = (lesson) => post(`${pathOf(task)}/lessons/${lesson.id}/undo`);
  const queue = new Queue(
    { ...source, undo },
    {
      changed: draw,
      saved: (lesson) => say([`Saved as ${nameOf(task, lesson.label)}.`, ...lesson.notices].join(" ")),
      undone: () => say("Undone."),
      failed: (error) => say(error.message, true),
    },
  );

  // The boxes are never drawn again, so that nothing takes the focus from a person who is typing.
  const other = new LabelBox(task, { placeholder: `Another ${isTags ? "tag" : "label"} (O to type one)` });
  const note = h("input", {
    placeholder: "Reason (optional; R to type one)",
    "aria-label": "Reason",
    onkeydown: leaveOnEnter,
  });
  const [count, question, choices, actions] = [soft(), h("div", { "aria-live": "polite" }), row(), row()];
  const controls = h(
    "div.writes",
    {},
    choices,
    h("form.row", { onsubmit: saveTyped }, other.elements, h("button", {}, "Save")),
    row(note),
  );
  const keys = { o: other.input, r: note };
  let shown, drawn, ticked;

  function draw() {
    const item = queue.current;
    const isWaiting = !item && (queue.isSaving || queue.waiting > queue.skipped);
    fill(count, item && `${counted(queue.waiting, source.noun)} to review, ${source.order}.`);
    const state = JSON.stringify([item?.key, isWaiting, queue.skipped, queue.canUndo]);
    if (state === drawn) return;
    drawn = state;
    if (item && item !== shown) showItem(item);
    shown = item;
    if (!item) fill(question, isWaiting ? soft("One moment…") : endView());
    if (!item) fill(choices);
    controls.hidden = !item && !isWaiting;
    fill(actions, actionsFor(item));
  }

  function showItem(item) {
    ticked = new Set(isTags ? item.label : []);
    other.offer(item.options);
    fill(
      question,
      h("p.text.large", { id: "input" }, inputText(item.input)),
      item.label !== null && h("p", {}, source.describe(item)),
    );
    const known = item.options ?? task.labels.map((label) => label.value);
    // While all fit on the number keys, each label keeps its key from one item to the next.
    const offered = known.length <= NUMBER_KEYS ? known : [...new Set([...ticked, ...item.likely, ...known])];
    fill(choices, offered.slice(0, NUMBER_KEYS).map(isTags ? tagButton : labelButton));
  }

  function endView() {
    if (!queue.skipped) return h("p", {}, source.empty);
    const waiting = `${counted(queue.skipped, source.noun)} that you skipped ${queue.skipped === 1 ? "is" : "are"} still waiting.`;
    return h("p", {}, waiting);
  }

  const actionsFor = (item) => [
    item && isTags && keyed("a", "Save these tags", saveTyped, ".main.writes"),
    item &&
      !isTags &&
      item.label !== null &&
      keyed("a", source.accept, () => settle(item.label), ".main.writes"),
    item && keyed("s", "Skip", () => moveOn(() => queue.skip())),
    !item && queue.skipped > 0 && keyed("g", "Go through them again", () => queue.revisitSkipped(), ".main"),
    queue.canUndo && keyed("u", "Undo", () => moveOn(() => queue.undo())),
  ];

  const labelButton = (label, position) => keyed(position + 1, nameOf(task, label), () => settle(label));

  function tagButton(tag, position) {
    function toggle() {
      if (!ticked.delete(tag)) ticked.add(tag);
      control.setAttribute("aria-pressed", ticked.has(tag));
    }
    const control = keyed(position + 1, nameOf(task, tag), toggle);
    control.setAttribute("aria-pressed", ticked.has(tag));
    return control;
  }

  /** The second click of a double click would land on the next card, so it is ignored. */
  function keyed(key, text, action, classes = "") {
    keys[key] = button(
      [h("kbd", {}, String(key).toUpperCase()), text],
      (event) => event.detail > 1 || action(),
      classes,
    );
    return keys[key];
  }

  async function saveTyped() {
    const item = queue.current;
    const label = item ? await other.read(ticked) : null;
    if (label !== null && item === queue.current) settle(label);
  }

  function settle(label) {
    const reason = note.value;
    moveOn(() => queue.settle(label, reason));
  }

  function moveOn(step) {
    other.input.value = note.value = "";
    document.querySelector("main").focus({ preventScroll: true });
    step();
  }

  function press(event) {
    const isTyping = event.target.matches("input, select, textarea");
    if (isTyping && event.key === "Escape") event.target.blur();
    const control = keys[event.key?.toLowerCase()];
    const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
    if (!control?.offsetParent || isTyping || isShortcut || event.repeat || document.querySelector("dialog"))
      return;
    event.preventDefault();
    if (control.matches("button")) control.click();
    else control.focus();
  }

  addEventListener("keydown", press, { signal });
  addEventListener("beforeunload", (event) => queue.isSaving && event.preventDefault(), { signal });
  return { queue, elements: [h("h1", {}, source.title), count, card(null, question, actions, controls)] };
}

function leaveOnEnter(event) {
  if (event.key === "Enter") event.target.blur();
}
