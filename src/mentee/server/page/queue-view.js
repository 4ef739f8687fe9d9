// A review queue on the screen: one card at a time, with a key for each action.

import { answerBox } from "./answer-box.js";
import { labelView } from "./answers.js";
import { pathOf, post } from "./api.js";
import { button, card, fill, h, row, say, soft } from "./dom.js";
import { Queue } from "./queue.js";
import { nameField, reviewer } from "./reviewer.js";
import { counted, inputText, isGenerated, nameOf } from "./text.js";

const NUMBER_KEYS = 9;

/**
 * `source` has what a `Queue` needs, and the words for it. `lead` stands before an item's label. `aside(item)`
 * may follow the label on its line, and `remark(item)` below it.
 */
export function queueView(task, signal, source) {
  const [isTags, isWritten] = [task.kind === "tags", isGenerated(task)];
  const undo = (lesson) => post(`${pathOf(task)}/lessons/${lesson.id}/undo`, { author: lesson.by });
  const queue = new Queue(
    { ...source, save, undo },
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
  const [count, question, choices, actions] = [soft(), h("div", { "aria-live": "polite" }), row(), row()];
  const form = h(
    "form.row",
    { onsubmit: saveTyped },
    other.elements,
    h("button", { hidden: isWritten }, "Save"),
  );
  const controls = h("div.writes", {}, choices, form, row(note));
  const keys = { r: note, o: other.input };
  let shown, drawn, ticked;

  /** A card comes back if it cannot be saved, and what was typed must come back with it. */
  async function save(item, label, reason) {
    item.draft = label;
    const by = reviewer(); // The name may change before this is undone.
    const lesson = await source.save(item, label, reason);
    delete item.draft;
    return { ...lesson, by };
  }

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
    controls.hidden = !item && (isWritten || !isWaiting);
    fill(actions, actionsFor(item));
  }

  function showItem(item) {
    ticked = new Set(isTags ? item.label : []);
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
    if (isWritten) return other.show(item.draft ?? item.label);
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
    item && acceptButton(item),
    item && isWritten && keyed("o", "Edit", () => other.focus(), ".writes"),
    item && keyed("s", "Skip", () => moveOn(() => queue.skip())),
    !item && queue.skipped > 0 && keyed("g", "Go through them again", () => queue.revisitSkipped(), ".main"),
    queue.canUndo && keyed("u", "Undo", () => moveOn(() => queue.undo())),
  ];

  function acceptButton(item) {
    if (isTags || isWritten)
      return keyed("a", isTags ? "Save these tags" : "Save", saveTyped, ".main.writes");
    return item.label !== null && keyed("a", source.accept, () => settle(item.label), ".main.writes");
  }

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
    other.show(null);
    note.value = "";
    shown = drawn = null;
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
  const parts = isWritten ? [question, controls, actions] : [question, actions, controls];
  return { queue, elements: [h("h1", {}, source.title), nameField(), count, card(null, parts)] };
}

function leaveOnEnter(event) {
  if (event.key === "Enter") event.target.blur();
}
