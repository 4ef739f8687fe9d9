// A review queue on the screen: one card at a time, with a key for each action.

import { answerBox } from "./answer-box.js";
import { labelView } from "./answers.js";
import { pathOf, post } from "./api.js";
import { button, card, caution, fill, h, row, say, soft } from "./dom.js";
import { Queue } from "./queue.js";
import { nameField, reviewer } from "./reviewer.js";
import { counted, inputText, isGenerated, nameOf, shortened } from "./text.js";

const NUMBER_KEYS = 9;
const SCORES_SHOWN = 21;
const NUMBER = /^-?[\d.,]+$/;
const MILLISECONDS_FOR_A_DIGIT = 800;

/**
 * `source` has what a `Queue` needs, and the words for it. `lead` stands before an item's label. `aside(item)`
 * may follow the label on its line, and `remark(item)` below it.
 */
export function queueView(task, signal, source) {
  const [isTags, isWritten] = [task.kind === "tags", isGenerated(task)];
  const undo = (lesson) => post(`${pathOf(task)}/lessons/${lesson.id}/undo`, { author: lesson.by });
  const queue = new Queue(
    { ...source, save, undo, name: (item) => `“${shortened(inputText(item.input), 40)}”.` },
    {
      changed: draw,
      saved: (lesson) =>
        say([isWritten ? "Saved." : `Saved as ${nameOf(task, lesson.label)}.`, ...lesson.notices].join(" ")),
      undone: () => say("Undone."),
      failed: (error) => say(error.message, true),
    },
  );

  // The boxes are never drawn again, so that nothing takes the focus from a person who is typing.
  const other = answerBox(task, `Another ${isTags ? "tag" : "label"} (O to type one)`);
  const note = h("input", {
    placeholder: "Reason (optional; R to type one)",
    "aria-label": "Reason",
    onkeydown: leaveOnEnter,
  });
  const warning = h("div");
  const [count, question, choices, actions] = [soft(), h("div", { "aria-live": "polite" }), row(), row()];
  const form = h(
    "form.row",
    { onsubmit: saveTyped },
    other.elements,
    h("button", { hidden: isWritten }, "Save"),
  );
  const controls = h("div.writes", {}, choices, form, row(note));
  const keys = { r: note, o: other.input };
  let shown, drawn, ticked, pause;
  let digits = "";

  /** A card comes back if it cannot be saved, and what was typed must come back with it. */
  async function save(item, label, reason) {
    item.draft = { label, reason };
    const by = reviewer(); // The name may change before this is undone.
    const lesson = await source.save(item, label, reason);
    delete item.draft;
    return { ...lesson, by };
  }

  function draw() {
    const item = queue.current;
    const isWaiting = !item && (queue.isSaving || queue.waiting > queue.skipped);
    fill(count, item && `${counted(queue.waiting, source.noun)} to review, ${source.order}.`);
    fill(warning, item?.isStillSaved && caution("The undo failed, so your label for this is still stored."));
    const state = JSON.stringify([item?.key, isWaiting, queue.skipped, queue.canUndo]);
    if (state === drawn) return;
    drawn = state;
    const isNew = item && item !== shown;
    if (isNew) showItem(item);
    shown = item;
    if (!item) fill(question, isWaiting ? soft("One moment…") : endView());
    if (!item) fill(choices);
    controls.hidden = !item;
    fill(actions, actionsFor(item));
    if (isNew && question.getBoundingClientRect().top < 0) count.scrollIntoView();
  }

  function showItem(item) {
    ticked = new Set(isTags ? (item.draft?.label ?? item.label) : []);
    note.value = item.draft?.reason ?? "";
    other.offer(item.options);
    fill(
      question,
      h("p.text.large", { id: "input" }, inputText(item.input)),
      item.label !== null &&
        h(
          `div.answer${isWritten ? ".reads" : ""}`,
          {},
          source.lead,
          labelView(task, item.label),
          source.aside?.(item),
        ),
      source.remark?.(item),
      isWritten &&
        h(
          "p.soft.writes",
          {},
          item.label === null ? "Give the right answer." : "Change what is wrong, and save it.",
        ),
    );
    other.show(isWritten ? (item.draft?.label ?? item.label) : isTags ? null : (item.draft?.label ?? null));
    if (!isWritten) fill(choices, keysFor(item).map(isTags ? tagButton : labelButton));
  }

  /** Pairs of a label and its key, if it has one. A label that is a number is typed as that number. */
  function keysFor(item) {
    const known = item.options ?? task.labels.map((label) => label.value);
    // While all fit on the number keys, each label keeps its key from one item to the next.
    const fits = known.length <= (task.kind === "scale" ? SCORES_SHOWN : NUMBER_KEYS);
    const likely = () => [...new Set([...ticked, ...item.likely, ...known])].slice(0, NUMBER_KEYS);
    const offered = fits ? known : task.kind === "scale" ? known.filter((one) => likely().includes(one)) : likely();
    const names = offered.map((label) => nameOf(task, label));
    if (!names.some((name) => NUMBER.test(name)))
      return offered.map((label, position) => [label, position < NUMBER_KEYS ? String(position + 1) : null]);
    return offered.map((label, position) => [label, NUMBER.test(names[position]) ? names[position] : null]);
  }

  function endView() {
    if (!queue.skipped) return h("p", {}, source.empty);
    const waiting = `${counted(queue.skipped, source.noun)} that you skipped ${queue.skipped === 1 ? "is" : "are"} still waiting.`;
    return h("p", {}, waiting);
  }

  const actionsFor = (item) => [
    item && acceptButton(item),
    item && isWritten && keyed("o", "Edit", () => other.focus(), ".writes"),
    item && keyed("s", "Skip", () => moveOn(() => queue.skip())),
    !item && queue.skipped > 0 && keyed("g", "Go through them again", () => queue.revisitSkipped(), ".main"),
    queue.canUndo && keyed("u", "Undo", () => moveOn(() => queue.undo())),
  ];

  function acceptButton(item) {
    if (isTags || isWritten)
      return keyed("a", isTags ? "Save these tags" : "Save", saveTyped, ".main.writes");
    return item.label !== null && keyed("a", source.accept, () => (other.isEdited ? saveTyped() : settle(item.label)), ".main.writes");
  }

  const labelButton = ([label, key]) => keyed(key, nameOf(task, label), () => settle(label));

  function tagButton([tag, key]) {
    function toggle() {
      if (!ticked.delete(tag)) ticked.add(tag);
      control.setAttribute("aria-pressed", ticked.has(tag));
    }
    const control = keyed(key, nameOf(task, tag), toggle);
    control.setAttribute("aria-pressed", ticked.has(tag));
    return control;
  }

  function keyed(key, text, action, classes = "") {
    const control = button([key && key !== text && h("kbd", {}, key.toUpperCase()), text], action, classes);
    if (key) keys[key] = control;
    return control;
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
    dropDigits();
    other.show(null);
    note.value = "";
    shown = drawn = null;
    document.querySelector("main").focus({ preventScroll: true });
    step();
  }

  function press(event) {
    const isTyping = event.target.matches("input, select, textarea");
    if (isTyping && event.key === "Escape") event.target.blur();
    const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
    if (!event.key || isTyping || isShortcut || event.repeat || document.querySelector("dialog")) return;
    const key = /^[-\d.,]$/.test(event.key) ? digits + event.key : event.key.toLowerCase();
    dropDigits();
    // A 1 may be the start of a 10.
    if (task.labels.some(({ name }) => NUMBER.test(name) && name !== key && name.startsWith(key))) {
      digits = key;
      pause = setTimeout(() => use(key), MILLISECONDS_FOR_A_DIGIT);
    } else if (use(key)) event.preventDefault();
  }

  function use(key) {
    dropDigits();
    const control = keys[key];
    if (!control?.offsetParent) return false;
    if (control.matches("button")) control.click();
    else control.focus();
    return true;
  }

  function dropDigits() {
    clearTimeout(pause);
    digits = "";
  }

  addEventListener("keydown", press, { signal });
  addEventListener("beforeunload", (event) => queue.isSaving && event.preventDefault(), { signal });
  const parts = isWritten ? [question, controls, actions] : [question, actions, controls];
  return { queue, elements: [h("h1", {}, source.title), nameField(), count, card(null, warning, parts)] };
}

function leaveOnEnter(event) {
  if (event.key === "Enter") event.target.blur();
}
