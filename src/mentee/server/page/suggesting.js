// Having rows without labels chosen for a person to label.

import { h, soft } from "./dom.js";

const ROWS_AT_A_TIME = 20;

/** `query()` gives what the `choices` say, or null while some are missing. `suggest` gets that query. */
export function suggestingForm({ choices, query, suggest }) {
  function finish() {
    if (!query()) throw new Error("Choose the columns to read.");
    return suggest({ ...query(), limit: ROWS_AT_A_TIME });
  }
  const outcome = soft(
    `It chooses the ${ROWS_AT_A_TIME} rows that will teach it most, and you label them under Review.`,
  );
  return h(
    "form",
    { onsubmit: finish },
    choices,
    outcome,
    h("p", {}, h("button.main", {}, "Choose rows to label")),
  );
}
