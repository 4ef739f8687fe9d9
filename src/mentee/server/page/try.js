// Trying one input, and correcting its answer.

import { answerBox, correctionIn } from "./answer-box.js";
import { copiedView, fieldsView, labelView } from "./answers.js";
import { pathOf, post } from "./api.js";
import { bars } from "./charts.js";
import { card, caution, field, fill, h, problem, say, showingErrors, soft, submitOnCtrlEnter, turns } from "./dom.js";
import { lessonView } from "./lessons.js";
import { teach } from "./reviewer.js";
import { isGenerated, percent } from "./text.js";

const LABELS_SHOWN = 4;
const DECIDERS = {
  correction: "Decided by people, who labelled this very input.",
  classifier: "Decided by the classifier, which is fitted on the lessons.",
  probe: "Decided by the classifier, with the model's reading of the input.",
  student: "Decided by the student, a small classifier that learned from earlier answers.",
  model: "Decided by the model.",
};

export function tryIt(task) {
  const names = task.input_columns.length > 1 ? task.input_columns : ["Input"];
  const boxes = names.map((_, position) =>
    h("textarea", { rows: 3, autofocus: position === 0, onkeydown: submitOnCtrlEnter }),
  );
  const options = task.kind === "options" && h("textarea", { rows: 3, required: true });
  const [result, evidence] = [h("div", { "aria-live": "polite" }), h("div")];
  const right = answerBox(task);
  const isPrefilled = isGenerated(task) || task.kind === "tags";
  if (task.kind === "tags") right.input.required = true; // No tags at all are written "(none)".
  const note = h("input", { placeholder: "Why? (optional)", "aria-label": "Reason" });
  const correction = h(
    `form.row.writes${isGenerated(task) ? ".card" : ""}`,
    { onsubmit: () => void showingErrors(correct)(), hidden: true },
    isGenerated(task) && h("h2.wide", {}, "If it is wrong, change it here"),
    right.elements,
    note,
    h("button", {}, "Correct it"),
  );
  const nextTurn = turns();
  let [shown, inputs, saving] = [null, 0, null];

  function onScreen() {
    const fields = Object.fromEntries(names.map((name, position) => [name, boxes[position].value]));
    return {
      input: names.length > 1 ? fields : boxes[0].value,
      options: options ? options.value.split("\n").filter((line) => line.trim()) : null,
    };
  }

  /** An answer must not stand beside a text that it was not given for. */
  function clearAnswer() {
    shown = null;
    fill(result);
    fill(evidence);
    right.offer(onScreen().options);
    if (isPrefilled) right.show(null);
    if (task.fields) correction.hidden = true; // A record is corrected by changing an answer that is seen.
    return nextTurn();
  }

  /** Nor must a correction or its reason. */
  function clearAll() {
    inputs++;
    clearAnswer();
    right.show(null);
    note.value = "";
  }

  async function ask() {
    const isLatest = clearAnswer();
    fill(result, soft("Thinking…"));
    try {
      const answer = await post(`${pathOf(task)}/predict`, { ...onScreen(), explain: true });
      if (!isLatest()) return;
      shown = answer;
      fill(result, answerView(task, answer));
      fill(evidence, evidenceView(task, answer));
      if (isPrefilled) right.show(answer.label);
    } catch (error) {
      if (!isLatest()) return;
      fill(result, card("No answer", problem(error.message)));
    }
    correction.hidden = false;
  }

  /** While one correction is being saved, the person may go on to the next input. */
  async function correct() {
    if (!boxes.some((box) => box.value.trim()) && !options)
      throw new Error("Type the input that this label is for.");
    if (saving === inputs) return;
    const own = (saving = inputs);
    try {
      const label = await correctionIn(right);
      if (label === null) return;
      say(["Saved.", ...(await save(label, note.value)).notices].join(" "));
    } finally {
      if (saving === own) saving = null;
    }
    if (own !== inputs) return;
    clearAll();
    await ask();
  }

  /** A record's other fields are those of the answer on the screen, which a server may not have kept. */
  async function save(label, reason) {
    const [asked, answer] = [onScreen(), shown];
    const send = (whole) => teach(task, `${pathOf(task)}/correct`, { ...asked, label: whole, note: reason });
    if (!task.fields || !answer?.label) return send(label);
    return teach(task, "feedback", { answer_id: answer.answer_id, label, note: reason }).catch((error) => {
      if (error.status !== 404) throw error;
      return send({ ...answer.label, ...label });
    });
  }

  return [
    h("h1", {}, "Try an input"),
    h(
      "form.card",
      { onsubmit: () => void ask(), oninput: clearAll },
      names.map((name, position) => field(name, boxes[position])),
      options && field("Options, one on each line", options),
      h("button.main", {}, "Answer"),
    ),
    result,
    correction,
    evidence,
  ];
}

function answerView(task, answer) {
  const isOutOfScope = answer.unfamiliar && task.out_of_scope != null && answer.confidence === null && !answer.prompt.length;
  const byRule = answer.by_rule && "Decided by a rule that a person wrote.";
  const decider = isOutOfScope ? "This is the task's label for what is out of scope." : byRule || DECIDERS[answer.decided_by];
  const notice = [decider && soft(decider), answer.notice && (answer.unfamiliar ? caution : soft)(answer.notice)];
  const named = (key) => task.labels.find((label) => String(label.value) === key)?.name ?? key;
  const likeliest = Object.entries(answer.probabilities ?? {}).sort((a, b) => b[1] - a[1]);
  const odds = bars(likeliest.slice(0, LABELS_SHOWN).map(([key, share]) => [named(key), share, percent(share)]));
  if (answer.status === "abstained")
    return card("No answer", h("p", {}, `It is only ${percent(answer.confidence)} sure, so it abstains.`), odds, notice);
  if (answer.label === null) return card("No answer", problem(answer.error), notice);
  if (answer.fields) {
    const copied = copiedView(answer.input, answer.fields);
    const fields = h("div", { id: "answer" }, fieldsView(Object.entries(answer.fields)));
    return card(null, fields, copied && h("div.outcome", {}, soft("Copied from"), copied), notice);
  }
  const sureness = answer.confidence !== null && !isGenerated(task) && ` ${percent(answer.confidence)} sure`;
  return card(null, h("p.large", { id: "answer" }, labelView(task, answer.label), sureness), odds, notice);
}

function evidenceView(task, answer) {
  const { guidance, rules, influences, prompt, decided_by: decider, lesson_details: lessons } = answer;
  const it = answer.status === "abstained" ? "its best guess" : "it";
  const item = (lesson) =>
    h("div.item", {}, lessonView(task, lesson), lesson.weight && soft(pull(lesson.weight)));
  const lessonsCard = (title, found) => found.length > 0 && card(title, found.map(item));
  const pulling = (sign) => influences.filter(({ weight }) => Math.sign(weight) === sign);
  const rulesCard = (title, texts) =>
    texts.length > 0 &&
    card(
      title,
      texts.map((text) => h("p.item", {}, text)),
    );
  return [
    rulesCard("Your rules that the model was shown", rules),
    rulesCard(
      "Rules from the lessons that the model was shown",
      guidance.filter((rule) => !rules.includes(rule)),
    ),
    task.rules > 0 && !guidance.length && soft("No rule was used for this answer."),
    lessonsCard(`Lessons behind ${it}`, decider === "correction" ? lessons : pulling(1)),
    lessonsCard(`Lessons against ${it}`, pulling(-1)),
    prompt.length > 2 && lessonsCard("Lessons that the model was shown", lessons),
  ];
}

const pull = (weight) => `It moved the score by ${weight > 0 ? "+" : "−"}${Math.abs(weight).toFixed(2)}.`;
