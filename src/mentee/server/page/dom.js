// Builds elements. Text only ever becomes text nodes, so nothing that a user wrote can become markup.

/** `tag` may name classes, as in "p.soft". Children may be nested in arrays, and those that are false are left out. */
export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  fill(element, ...children);
  for (const [key, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (key === "onclick" || key === "onsubmit") element.addEventListener(key.slice(2), oneAtATime(value));
    else if (key.startsWith("on")) element.addEventListener(key.slice(2), showingErrors(value));
    else if (key.includes("-") || key === "list") element.setAttribute(key, value);
    else element[key] = value;
  }
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

let fading;

/** Shows a message for as long as it takes to read. */
export function say(text, isError = false) {
  const message = document.getElementById("message");
  message.textContent = text;
  message.classList.toggle("bad", isError);
  clearTimeout(fading);
  fading = setTimeout(() => (message.textContent = ""), (isError ? 10000 : 3000) + 60 * text.length);
}

/** Says that something is done, once `drawing` has put its result on the screen or has failed to. */
export const sayOnceDrawn = (text, drawing) => drawing.finally(() => say(text));

export const showingErrors = (action) => async (event) => {
  try {
    await action(event);
  } catch (error) {
    say(error.message, true);
  }
};

/** Ignores a click until the last is dealt with, and the second of a double click, which may land on a new button. */
function oneAtATime(action) {
  let isBusy = false;
  return async (event) => {
    if (event.type === "submit") event.preventDefault();
    if (isBusy || event.detail > 1) return;
    const control = event.submitter ?? event.currentTarget;
    isBusy = true;
    control.classList.add("busy");
    await showingErrors(action)(event);
    control.classList.remove("busy");
    isBusy = false;
  };
}

/** Each call gives a function that says whether no later call has been made. It tells a stale reply. */
export function turns() {
  let latest = 0;
  return () => {
    const own = ++latest;
    return () => own === latest;
  };
}

export const addressOf = (task, view) => `#${view}/${encodeURIComponent(task.task ?? task)}`;
export const link = (task, view, text) => h("a", { href: addressOf(task, view) }, text);

export const button = (text, onclick, classes = "") =>
  h(`button${classes}`, { type: "button", onclick }, text);
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
export const row = (...children) => h("div.row", {}, children);
export const soft = (...text) => h("p.soft", {}, text);
export const problem = (...text) => h("p.bad", {}, text);
export const caution = (...text) => h("p.caution", {}, text);
export const chip = (text) => h("span.chip", {}, text);
export const tick = (title, box) => h("label.tick", {}, box, title);

let fields = 0;

export function field(title, control) {
  control.id = `field-${++fields}`;
  return h("div.field", {}, h("label", { htmlFor: control.id }, title), control);
}

/** `choices` are pairs of a value and its text. */
export const optionsOf = (choices) => choices.map(([value, text]) => h("option", { value }, text));
export const select = (choices, properties = {}) => h("select", properties, optionsOf(choices));

export function table(names, rows) {
  const line = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(cell.length > 30 ? `${tag}.long` : tag, {}, cell)),
    );
  return h(
    "div.scroll",
    {},
    h(
      "table",
      {},
      line("th", names),
      rows.map((cells) => line("td", cells)),
    ),
  );
}

/** Sends the form on Ctrl-Enter, since Enter starts a new line in a text area. */
export function submitOnCtrlEnter(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
}
