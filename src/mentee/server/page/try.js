import { pathOf, post } from "./api.js";
import { bars, card, field, fill, h, labelBox, lessonView, nameOf, percent, say } from "./dom.js";

export function tryIt(task) {
  const names = task.input_columns.length > 1 ? task.input_columns : ["Input"];
  const boxes = names.map((name, at) => h("textarea", { rows: 3, autofocus: at === 0, onkeydown: submitOnEnter }));
  const options = task.kind === "options" && h("textarea", { rows: 3, required: true });
  const result = h("div", { "aria-live": "polite" });

  async function ask() {
    const question = {
      input: names.length > 1 ? Object.fromEntries(names.map((name, at) => [name, boxes[at].value])) : boxes[0].value,
      options: options ? options.value.split("\n").filter((line) => line.trim()) : null,
    };
    fill(result, h("p.soft", {}, "Thinking…"));
    const answer = await post(`${pathOf(task)}/predict`, { ...question, explain: true }).finally(() => fill(result));
    fill(result, answerView(task, answer), correction(task, question, ask), evidence(task, answer));
  }

  return [
    h("h1", {}, "Try an input"),
    h("form.card", { onsubmit: ask },
      names.map((name, at) => field(name, boxes[at])),
      options && field("Options, one on each line", options),
      h("button.main", {}, "Answer"),
    ),
    result,
  ];
}

function submitOnEnter(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
}

function answerView(task, answer) {
  if (answer.label === null) return card("No answer", h("p.bad", {}, answer.error));
  const named = (key) => task.labels.find((label) => String(label.value) === key)?.name ?? key;
  const likeliest = Object.entries(answer.probabilities ?? {}).sort((a, b) => b[1] - a[1]).slice(0, 4);
  return card(null,
    h("p.large", { id: "answer" }, h("span.chip", {}, nameOf(task, answer.label)), answer.confidence !== null && ` ${percent(answer.confidence)} sure`),
    bars(likeliest.map(([key, share]) => [named(key), share, percent(share)])),
  );
}

function correction(task, question, askAgain) {
  const [label, suggestions] = labelBox(task, question.options);
  const note = h("input", { placeholder: "Why? (optional)", "aria-label": "Reason" });
  async function correct() {
    const lesson = await post(`${pathOf(task)}/correct`, { ...question, label: label.value, note: note.value });
    say(["Saved.", ...lesson.notices].join(" "));
    await askAgain();
  }
  return h("form.row.writes", { onsubmit: correct }, label, suggestions, note, h("button", {}, "Correct it"));
}

function evidence(task, answer) {
  return [
    answer.guidance.length > 0 && card("Rules behind it", answer.guidance.map((rule) => h("p.item", {}, rule))),
    answer.lesson_details.length > 0 && card("Lessons behind it", answer.lesson_details.map((it) => h("div.item", {}, lessonView(task, it)))),
  ];
}
