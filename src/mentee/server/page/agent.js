// Asking the agent, and correcting its answers.

import { get, post } from "./api.js";
import { confirmed } from "./dialog.js";
import {
  button,
  card,
  caution,
  chip,
  field,
  fill,
  h,
  problem,
  sayOnceDrawn,
  soft,
  submitOnCtrlEnter,
  turns,
} from "./dom.js";

const ACTIONS = { Search: "Searched for", SeekAdvice: "Asked for advice:", PredictAnswer: "Answered" };

export async function agent({ has_documents: hasDocuments }) {
  const question = h("input", { required: true, autofocus: true });
  const text = !hasDocuments && h("textarea", { rows: 6, required: true, onkeydown: submitOnCtrlEnter });
  const right = h("input", {
    required: true,
    placeholder: "The right answer",
    "aria-label": "The right answer",
  });
  const note = h("input", { placeholder: "Why? (optional)", "aria-label": "Reason" });
  const correction = h(
    "form.row.writes",
    { onsubmit: correct, hidden: true },
    right,
    note,
    h("button", {}, "Correct it"),
  );
  const [result, corrections] = [h("div", { "aria-live": "polite" }), h("div")];
  const nextTurn = turns();

  function clearAnswer() {
    fill(result);
    return nextTurn();
  }

  /** A correction must not outlast the question or the text that it was typed for. */
  function clearAll() {
    clearAnswer();
    correction.reset();
  }

  function onScreen() {
    const paragraphs = text ? text.value.split(/\n\s*\n/).filter((paragraph) => paragraph.trim()) : [];
    const passages = paragraphs.map((paragraph, position) => ({
      title: `Paragraph ${position + 1}`,
      text: paragraph,
    }));
    return { question: question.value, passages };
  }

  async function ask() {
    const isLatest = clearAnswer();
    fill(result, soft("Searching and reading…"));
    try {
      const episode = await post("agent/ask", onScreen());
      if (isLatest()) fill(result, episodeView(episode));
    } catch (error) {
      if (isLatest()) fill(result, card("No answer", problem(error.message)));
    }
    correction.hidden = false;
  }

  async function correct() {
    const { notices } = await post("agent/correct", {
      ...onScreen(),
      answer: right.value,
      note: note.value,
    });
    correction.reset();
    await Promise.all([sayOnceDrawn(["Saved.", ...notices].join(" "), drawCorrections()), ask()]);
  }

  async function forget(lesson) {
    if (!(await confirmed("Forget this correction for good?", lesson.input, "Forget it"))) return;
    await post("tasks/advice/forget", { ids: [lesson.id] });
    clearAnswer();
    await sayOnceDrawn("Forgotten.", drawCorrections());
  }

  async function drawCorrections() {
    const found = (await get("agent/corrections")).corrections;
    const view = (lesson) =>
      h(
        "div.item.split",
        {},
        h(
          "div",
          {},
          h("p", {}, lesson.question),
          h("p", {}, chip(String(lesson.label))),
          lesson.note && soft(lesson.note),
          lesson.metadata.made_for?.startsWith("text ") && soft("It holds only for the text that it was made for."),
        ),
        button("Forget", () => forget(lesson), ".writes"),
      );
    fill(corrections, found.length > 0 && card("Corrections", found.map(view)));
  }

  await drawCorrections();
  return [
    h("h1", {}, "Ask a question"),
    soft(
      hasDocuments
        ? "The agent answers from the server's documents."
        : "This server has no documents, so paste a text for the agent to search.",
    ),
    h(
      "form.card",
      { onsubmit: () => void ask(), oninput: clearAll },
      field("Question", question),
      text && field("Text to answer from", text),
      h("button.main", {}, "Ask"),
    ),
    result,
    correction,
    corrections,
  ];
}

function episodeView({ answer, error, ended, citations, trajectory }) {
  if (ended === "not_found") return card(null, h("p.large", { id: "answer" }, "The documents do not say."));
  if (answer === null) return card("No answer", problem(error ?? "The agent found none. Try other words."));
  const steps = trajectory.filter((step) => step.action);
  return card(
    null,
    h("p.large", { id: "answer" }, answer),
    ended !== "answered" && caution("The agent did not finish, so this is its best guess."),
    citations.length
      ? citations.map(citationView)
      : caution("Nothing that the agent read holds this answer. Check it."),
    h(
      "details",
      {},
      h("summary", {}, "How it got there"),
      h(
        "ol",
        {},
        steps.map((step) => h("li", {}, `${ACTIONS[step.action] ?? step.action} ${step.argument}`)),
      ),
    ),
  );
}

function citationView({ source, title, text }) {
  const origin = source.startsWith("correction ")
    ? "a person's correction"
    : [...new Set([source, title])].filter(Boolean).join(", ");
  return h("div.item", {}, soft(`From ${origin}`), h("p.text", {}, text));
}
