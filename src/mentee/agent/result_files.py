"""Results to score: ours, SARA's, or HotpotQA's official predictions beside their true answers."""

import os
from collections.abc import Sequence

from mentee.agent.questions import Row, read_rows
from mentee.errors import InputError
from mentee.files.json_table import JsonTable
from mentee.files.source import Source


def read_results(path: str | os.PathLike[str], gold: str | os.PathLike[str] | None = None) -> Sequence[Row]:
    rows = [row.cells for row in JsonTable(Source(path), unwrap=False).rows()]
    predictions = rows[0].get("answer") if len(rows) == 1 else None
    if isinstance(predictions, dict):
        rows = [{"_id": id, "resp_answer": answer} for id, answer in predictions.items()]
    return rows if gold is None else _with_truths(rows, read_rows(gold))


def _with_truths(rows: Sequence[Row], gold: Sequence[Row]) -> list[Row]:
    by_id = {_id_of(row): row for row in gold}
    if None in by_id:
        if len(rows) != len(gold):
            raise InputError(
                "The true answers have no ids, so they pair by position; but there are "
                f"{len(gold):,} for {len(rows):,} results."
            )
        return [
            {**truth, **row, "answer": truth.get("answer")} for row, truth in zip(rows, gold, strict=True)
        ]
    missing = [row for row in rows if _id_of(row) not in by_id]
    if missing:
        raise InputError(
            f"{len(missing):,} results have no true answer, such as the id {_id_of(missing[0])}.",
            "Check --gold.",
        )
    return [{**by_id[_id_of(row)], **row, "answer": by_id[_id_of(row)].get("answer")} for row in rows]


def _id_of(row: Row) -> str | None:
    found = row.get("_id", row.get("id"))
    return None if found is None else str(found)
