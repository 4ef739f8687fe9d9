import { bars, card, counted, h, percent } from "./dom.js";

export function overview(task) {
  const total = (name) => task.days.reduce((sum, day) => sum + day[name], 0);
  const figure = (value, title) => h("div", {}, h("b", {}, value), h("span.soft", {}, title));
  const most = Math.max(1, ...task.labels.map((label) => label.lessons));
  const reviewed = task.days.filter((day) => day.reviewed).slice(-30);
  return [
    h("h1", {}, task.task),
    task.instruction && h("p.text", {}, task.instruction),
    card(null, h("div.figures", {},
      figure(task.lessons.toLocaleString(), "lessons"),
      figure(task.to_review.toLocaleString(), "answers to review"),
      figure(total("reviewed") ? percent(total("agreed") / total("reviewed")) : "–", "of reviewed answers were right"),
      figure(`$${total("cost").toFixed(2)}`, `spent by the server, in ${counted(total("calls"), "call")}`),
    )),
    task.labels.length > 0 && card("Lessons by label", bars(task.labels.slice(0, 200).map((it) => [it.name, it.lessons / most, it.lessons.toLocaleString()]))),
    card("Agreement on reviewed answers",
      bars(reviewed.map((day) => [day.day, day.agreed / day.reviewed, `${day.agreed} of ${day.reviewed}`])),
      h("p.soft", {}, reviewed.length ? "The least sure are reviewed first, so this understates the accuracy." : "Nothing has been reviewed yet."),
    ),
    task.auto.length > 0 && card("How it answers", task.auto.map((line) => h("p", {}, line))),
  ];
}
