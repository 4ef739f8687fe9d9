import { call, get, pathOf, post } from "./api.js";
import { button, card, counted, fill, h, say } from "./dom.js";

export async function guidance(task) {
  const root = h("div");
  const path = `${pathOf(task)}/guidance`;
  let shown;
  const change = (method, part, json) => async () => {
    await call(method, `${path}/${part}`, { json: json?.(), query: { version: shown } }).finally(draw);
    say("Saved.");
  };

  function ruleView(rule, at) {
    const text = h("textarea", { value: rule.text, rows: 2, maxLength: 400, "aria-label": `Rule ${at + 1}` });
    const own = `rules/${at + 1}`;
    return h("div.item", {},
      text,
      h("div.row", {},
        button("Save", change("PATCH", own, () => ({ text: text.value })), ".writes"),
        button(rule.pinned ? "Unpin" : "Pin", change("PATCH", own, () => ({ pinned: !rule.pinned })), ".writes"),
        button("Remove", change("DELETE", own), ".writes"),
        rule.pinned && h("span.chip", {}, "pinned"),
        h("span.soft", {}, rule.lessons ? `from ${counted(rule.lessons, "lesson")}` : "written by a person"),
      ),
    );
  }

  function versionView(version, at, all) {
    const texts = (one) => (one?.rules ?? []).map((rule) => rule.text);
    const [now, before] = [texts(version), texts(all[at + 1])];
    return h("details.item", {},
      h("summary", {}, `Version ${version.version}: ${version.change} `, h("span.soft", {}, new Date(version.at).toLocaleString())),
      now.map((text) => h("p", {}, before.includes(text) ? text : h("ins", {}, text))),
      before.filter((text) => !now.includes(text)).map((text) => h("p.soft", {}, h("del", {}, text))),
      at > 0 && button("Roll back to this version", change("POST", `versions/${version.version}/roll-back`), ".writes"),
    );
  }

  async function draw() {
    const { versions } = await get(`${path}/versions`);
    shown = versions[0]?.version;
    const added = h("input", { required: true, maxLength: 400, placeholder: "A rule of your own", "aria-label": "New rule" });
    const distil = () => post(`${path}/distil`).then(() => say("Started. Its progress is under Files."));
    fill(root,
      h("h1", {}, "Guidance"),
      h("p.soft", {}, "Rules drawn from the lessons. The usual way of answering follows those that are pinned; a rule that you write or edit is pinned."),
      card("Rules",
        (versions[0]?.rules ?? []).map(ruleView),
        h("form.row.writes", { onsubmit: change("POST", "rules", () => ({ text: added.value })) }, added, h("button.main", {}, "Add")),
        button("Draw rules from the lessons", distil, ".writes"),
      ),
      versions.length > 0 && card("Versions", versions.map(versionView)),
    );
  }

  await draw();
  return root;
}
