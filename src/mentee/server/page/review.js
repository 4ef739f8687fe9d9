// The two queues: answers that the server was least sure of, and lessons whose labels look wrong.

import { get, pathOf, post } from "./api.js";
import { button, card, counted, fill, guarded, h, inputText, labelBox, nameOf, percent, say } from "./dom.js";

const PAGE = 100;

export const review = (task, signal) =>
  queue(task, signal, {
    title: "Review",
    empty: "Nothing is waiting. Answers come here when a file is labelled or an application asks.",
    accept: "Accept",
    async load() {
      const { answers, total } = await get(`${pathOf(task)}/review`, { limit: PAGE });
      return { items: answers, count: `${counted(total, "answer")} to review, least sure first.` };
    },
    describe: (item) => ["Its answer: ", item.confidence !== null && ` ${percent(item.confidence)} sure`],
    save: (item, label, note) => post("feedback", { answer_id: item.id, label, note }),
  });

export const suspects = (task, signal) =>
  queue(task, signal, {
    title: "Suspect labels",
    empty: "No label looks wrong.",
    accept: "Keep",
    async load() {
      const found = (await get(`${pathOf(task)}/suspects`, { limit: PAGE })).suspects;
      const items = found.map((lesson) => ({ ...lesson, likely: [lesson.likely_label].flat() }));
      return { items, count: "The other lessons speak against these, most strongly first." };
    },
    describe: (item) => ["Labelled: ", ` but it looks like ${nameOf(task, item.likely_label)}`],
    save: ({ input, options }, label, note) => post(`${pathOf(task)}/correct`, { input, options, label, note }),
  });

async function queue(task, signal, kind) {
  const root = h("div");
  const skipped = new Set();
  const done = [];
  let keys = {};

  async function draw(first) {
    const { items, count } = await kind.load();
    const item = items.find((one) => one.id === first) ?? items.find((one) => !skipped.has(one.id));
    keys = {};
    const undoing = done.length > 0 && keyed("u", "Undo", undo);
    fill(root, h("h1", {}, kind.title), item ? [h("p.soft", {}, count), itemView(item, undoing)] : card(null, h("p", {}, kind.empty), undoing));
    document.querySelector("main").focus({ preventScroll: true });
  }

  function keyed(key, text, action, classes = "") {
    return (keys[key] = button([h("kbd", {}, key.toUpperCase()), text], () => act(action), classes));
  }

  // One at a time, or a quick second key would land on the item that was just settled.
  const act = guarded((action) => action());

  async function settle(item, label, note) {
    const lesson = await kind.save(item, label, note);
    done.push([item.id, lesson.id]);
    say([`Saved as ${nameOf(task, lesson.label)}.`, ...lesson.notices].join(" "));
    await draw();
  }

  async function undo() {
    const [item, lesson] = done.at(-1);
    await post(`${pathOf(task)}/lessons/${lesson}/undo`);
    done.pop();
    say("Undone.");
    await draw(item);
  }

  function itemView(item, undoing) {
    const note = h("input", { placeholder: "Reason (optional; R to type one)", "aria-label": "Reason" });
    const [other, suggestions] = labelBox(task, item.options, { placeholder: "Another label (O to type one)" });
    const isTags = task.kind === "tags";
    const tags = new Set(isTags ? item.label : []);
    const known = item.options ?? task.labels.map((label) => label.value);
    // While all fit on the number keys, each label keeps its key from one item to the next.
    const offered = known.length <= 9 ? known : [...new Set([...tags, ...item.likely, ...known])].slice(0, 9);
    const [before, after] = kind.describe(item);

    function choice(label, at) {
      const toggle = () => control.setAttribute("aria-pressed", !tags.delete(label) && Boolean(tags.add(label)));
      const control = keyed(String(at + 1), nameOf(task, label), isTags ? toggle : () => settle(item, label, note.value));
      if (isTags) control.setAttribute("aria-pressed", tags.has(label));
      return control;
    }

    Object.assign(keys, { r: note, o: other });
    note.addEventListener("keydown", (event) => event.key === "Enter" && note.blur());
    return card(null,
      h("p.text.large", { id: "input" }, inputText(item.input)),
      item.label !== null && h("p", {}, before, h("span.chip", {}, nameOf(task, item.label)), after),
      h("div.writes", {},
        h("div.row", {}, offered.map(choice)),
        h("form.row", { onsubmit: () => act(() => settle(item, other.value, note.value)) }, other, suggestions, h("button", {}, "Save")),
        h("div.row", {}, note),
      ),
      h("div.row", {},
        (isTags || item.label !== null) && keyed("a", isTags ? "Save these tags" : kind.accept, () => settle(item, isTags ? [...tags] : item.label, note.value), ".main.writes"),
        keyed("s", "Skip", () => (skipped.add(item.id), draw())),
        undoing,
      ),
    );
  }

  function press(event) {
    const isTyping = event.target.matches("input, select, textarea");
    if (isTyping && event.key === "Escape") event.target.blur();
    const control = keys[event.key.toLowerCase()];
    if (!control?.offsetParent || isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    control.matches("button") ? control.click() : control.focus();
  }

  addEventListener("keydown", press, { signal });
  await draw();
  return root;
}
