// Numbers, inputs and labels as a person reads them.

export const percent = (share) => `${Math.round(share * 100)}%`;
export const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const shortened = (text, width = 80) => (text.length > width ? `${text.slice(0, width - 1)}…` : text);

/** Texts with one key differ only in case and spacing. */
export const keyOf = (text) => String(text).normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");

export function listed(texts, limit = 8) {
  const rest = texts.length - limit;
  return texts.slice(0, limit).join(", ") + (rest > 0 ? ` and ${rest.toLocaleString()} more` : "");
}

export function inputText(input) {
  if (typeof input === "string") return input;
  return Object.entries(input)
    .map(([name, text]) => `${name}: ${text}`)
    .join("\n");
}

/** Whether the model writes the task's answers, in place of choosing them. */
export const isGenerated = (task) => ["record", "text"].includes(task.kind);

/** The value of one field of a record. */
export function valueText(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  return Array.isArray(value) ? value.join(" | ") : String(value);
}

/** What a field of a record may hold. */
export function fieldText({ type, choices, is_span: isSpan }) {
  if (type === "boolean") return "yes or no";
  if (choices.length) return `${type === "list" ? "any" : "one"} of ${listed(choices)}`;
  if (isSpan) return "words copied from the input";
  return type === "list" ? "a list of texts" : `a ${type}`;
}

/** A label, a set of tags or a record on one line, by the names that the task has for them. */
export function nameOf(task, label) {
  if (label instanceof Object && !Array.isArray(label)) {
    const present = Object.entries(label).filter(([, value]) => value !== null);
    return present.map(([name, value]) => `${name}: ${valueText(value)}`).join("; ") || "(none)";
  }
  const named = (value) => task?.labels.find((known) => known.value === value)?.name ?? String(value);
  return Array.isArray(label) ? label.map(named).join(" | ") || "(none)" : named(label);
}

const OUTCOMES = {
  added: "new",
  relabelled: "relabelled",
  known: "already known",
  outranked: "keeping a label that a person checked",
  forgotten: "left out because they were forgotten",
};

/** What learning does to the lessons, such as "40 new, 29 relabelled". */
export function outcomesText(counts) {
  const present = Object.entries(OUTCOMES).filter(([outcome]) => counts[outcome]);
  return present.map(([outcome, words]) => `${counts[outcome].toLocaleString()} ${words}`).join(", ");
}
