import { get, pathOf, post } from "./api.js";
import { button, fill, h, labelBox, lessonView, nameOf, say } from "./dom.js";

const PAGE = 50;

export async function lessons(task) {
  const query = h("input", { type: "search", placeholder: "Search by words or meaning", "aria-label": "Search" });
  const label = h("select", { "aria-label": "Label", onchange: () => load(0) },
    h("option", { value: "" }, "All labels"), task.labels.map((it) => h("option", { value: it.name }, it.name)));
  const list = h("div");
  const more = button("Show more", () => load(list.children.length));

  async function load(offset) {
    const found = (await get(`${pathOf(task)}/lessons`, { query: query.value, label: label.value, offset, limit: PAGE })).lessons;
    if (!offset) fill(list, !found.length && h("p.soft", {}, "No lesson matches."));
    list.append(...found.map((lesson) => editable(task, lesson)));
    more.hidden = found.length < PAGE || Boolean(query.value.trim());
  }

  await load(0);
  return [h("h1", {}, "Lessons"), h("form.row", { onsubmit: () => load(0) }, query, task.labels.length > 0 && label, h("button", {}, "Search")), list, more];
}

function editable(task, lesson) {
  const root = h("article.card");
  const show = () => fill(root, lessonView(task, lesson), h("div.row.writes", {}, button("Edit", edit), button("Forget", forget)));

  function edit() {
    const [label, suggestions] = labelBox(task, lesson.options, { value: nameOf(task, lesson.label) });
    const note = h("input", { value: lesson.note ?? "", placeholder: "Why? (optional)", "aria-label": "Reason" });
    async function save() {
      const { input, options } = lesson;
      lesson = await post(`${pathOf(task)}/correct`, { input, options, label: label.value, note: note.value });
      say(["Saved.", ...lesson.notices].join(" "));
      show();
    }
    fill(root, lessonView(task, lesson), h("form.row", { onsubmit: save }, label, suggestions, note, h("button.main", {}, "Save"), button("Cancel", show)));
    label.select();
  }

  async function forget() {
    if (!confirm("Forget this lesson for good? The rules drawn from it, and the task's labelled files, go too.")) return;
    const toCheck = (await post(`${pathOf(task)}/forget`, { ids: [lesson.id] })).pinned_rules_to_check;
    say(toCheck.length ? `Forgotten. Check these pinned rules, which came from it: ${toCheck.join(" ")}` : "Forgotten.");
    root.remove();
  }

  return show();
}
