// Builds elements. Text only ever becomes text nodes, so nothing that a user wrote can become markup.

export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), guarded(value));
    else if (key.includes("-") || key === "list") element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

let fading;
export function say(text, isError = false) {
  const message = document.getElementById("message");
  message.textContent = text;
  message.classList.toggle("bad", isError);
  clearTimeout(fading);
  fading = setTimeout(() => (message.textContent = ""), isError ? 12000 : 4000);
}

/** Shows errors, and ignores a second click or key until the first is dealt with. */
export function guarded(action) {
  let isBusy = false;
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    try {
      await action(event);
    } catch (error) {
      say(error.message, true);
    } finally {
      isBusy = false;
    }
  };
}

export const button = (text, onclick, classes = "") => h(`button${classes}`, { type: "button", onclick }, text);
export const field = (title, control) => h("label", {}, h("span", {}, title), control);
export const tick = (title, box) => h("label.tick", {}, box, title);
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
export const percent = (share) => `${Math.round(share * 100)}%`;
export const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export const labelText = (label) =>
  Array.isArray(label) ? label.map(String).join(" | ") || "(none)" : String(label);

export const inputText = (input) =>
  typeof input === "string" ? input : Object.entries(input).map(([name, text]) => `${name}: ${text}`).join("\n");

/** A coded label by its name. */
export function nameOf(task, label) {
  const named = (value) => task.labels.find((known) => known.value === value)?.name ?? value;
  return labelText(Array.isArray(label) ? label.map(named) : named(label));
}

export function bars(rows) {
  const bar = ([name, share, text]) => [h("span", {}, name), h("progress", { value: share, "aria-label": name }), h("span", {}, text)];
  return h("div.bars", {}, rows.map(bar));
}

export function lessonView(task, lesson) {
  const reasons = lesson.critique ? `${lesson.critique.local_reason} ${lesson.critique.global_reason}` : lesson.note;
  return [
    h("p.text", {}, inputText(lesson.input), lesson.options && `\n${lesson.options.join(" / ")}`),
    h("p", {}, h("span.chip", {}, nameOf(task, lesson.label)), lesson.source !== "file" && h("span.soft", {}, " checked by a person")),
    reasons && h("p.soft", {}, reasons),
  ];
}

/** A box for a label that suggests the known ones, and takes a new one too. */
export function labelBox(task, options, properties = {}) {
  const list = h("datalist", { id: `labels-${Math.random()}` }, (options ?? task.labels.map((it) => it.name)).map((value) => h("option", { value })));
  const hint = task.kind === "tags" ? "Tags, with | between them" : "The right label";
  return [h("input", { list: list.id, required: true, placeholder: hint, "aria-label": hint, ...properties }), list];
}
