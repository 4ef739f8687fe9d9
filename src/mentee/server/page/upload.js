// Choosing a file, and the sheet and header row to read it by.

import { call } from "./api.js";
import { field, fill, h, optionsOf, problem, soft, table, turns } from "./dom.js";
import { counted, shortened } from "./text.js";

const LARGEST_FILE = 50e6;
const NO_HEADER = "none";

/**
 * `formFor` builds what follows the preview. It gets what the server found in the file, a function that posts the
 * file as it is previewed, and one that clears the picker.
 *
 * The choices here are in no form, so that Enter can never send a file that has not been previewed.
 */
export function filePicker(title, task, formFor) {
  const picker = h("input", { type: "file", onchange: pick });
  const sheet = h("select", { onchange: () => inspect({ sheet: sheet.value }) });
  const header = h("select", {
    onchange: () => inspect({ sheet: sheet.value, ...headerQuery(header.value) }),
  });
  const [sheetField, headerField] = [field("Sheet", sheet), field("Header row", header)];
  const preview = h("div");
  const nextTurn = turns();
  let name, content;

  function clear() {
    nextTurn();
    sheetField.hidden = headerField.hidden = true;
    [sheet, header, preview].forEach((element) => fill(element));
  }

  function reset() {
    picker.value = "";
    clear();
  }

  async function pick() {
    clear();
    const [file] = picker.files;
    if (!file) return;
    if (file.size > LARGEST_FILE)
      return fill(preview, problem("That file is over 50 MB. Split it into smaller ones."));
    // Read once, so that what is sent is what was previewed, even if the file is saved again meanwhile.
    [name, content] = [file.name.slice(-200), await file.arrayBuffer()];
    await inspect({});
  }

  const send = (path, query) => call("POST", path, { file: content, query: { name, ...query } });

  async function inspect(layout) {
    const isLatest = nextTurn();
    fill(preview, soft("Reading the file…"));
    try {
      const found = await send("files/inspect", { ...layout, task: task?.task });
      if (isLatest()) show(found);
    } catch (error) {
      if (isLatest()) await showRefusal(error, layout);
    }
  }

  function show(found) {
    offerSheets(found.sheets, found.sheet);
    const rows = found.top_rows.map(({ number, cells }) => [
      number,
      `Row ${number}: ${shortened(cells.filter(Boolean).join(", "), 60)}`,
    ]);
    fill(header, optionsOf([...rows, [NO_HEADER, "No row names the columns"]]));
    header.value = found.header_row ?? NO_HEADER;
    headerField.hidden = !rows.length;
    const layout = { sheet: found.sheet, ...(rows.length ? headerQuery(header.value) : {}) };
    fill(
      preview,
      table(found.columns, found.rows),
      soft(`${counted(found.row_count, "row")} in all.`),
      formFor({ ...found, name }, (path, query) => send(path, { ...layout, ...query }), reset),
    );
  }

  async function showRefusal(error, layout) {
    const sheets = error.body?.sheets ?? [];
    if (sheets.length > 1 && !layout.sheet) return inspect({ sheet: sheets[0] });
    offerSheets(sheets, layout.sheet);
    headerField.hidden ||= !("header" in layout);
    fill(preview, problem(error.message));
  }

  function offerSheets(titles, chosen) {
    if (!sheet.options.length) fill(sheet, optionsOf(titles.map((title) => [title, title])));
    sheet.value = chosen;
    sheetField.hidden = titles.length < 2;
  }

  clear();
  return h("div", {}, field(title, picker), h("div.pair", {}, sheetField, headerField), preview);
}

const headerQuery = (choice) =>
  choice === NO_HEADER ? { header: false } : { header: true, header_row: choice };
