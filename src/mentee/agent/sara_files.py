"""Imports what SARA's users have: `advisory_memory.json`, and its logs of advice and reflections."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from mentee.agent.episode import Episode
from mentee.agent.questions import Question, Row
from mentee.agent.runner import AgentRunner
from mentee.data.tables.json_table import JsonTable
from mentee.data.tables.source import Source
from mentee.errors import InputError
from mentee.example import field_text
from mentee.memory import seen_sources, tasks
from mentee.memory.agent import advice
from mentee.memory.agent.advice import Advice, AdviceDetails, Reflection
from mentee.messages import Fix, Term
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected
from mentee.models.templates import as_data, clipped


@dataclass
class SaraFiles:
    records: list[Advice] = field(default_factory=list)
    """Records from a log have no analysis yet."""
    left_out: Counter[str] = field(default_factory=Counter)


def read_sara_files(paths: Sequence[str | os.PathLike[str]]) -> SaraFiles:
    found = SaraFiles()
    logged: list[Row] = []
    reflections: dict[str, Row] = {}
    for path in paths:
        table = JsonTable(Source(path), unwrap=False)
        for row in table.rows():
            place = f"{table.name}, {row.place}"
            if "reactive_records" in row.cells:
                found.records += _from_memory(row.cells, place)
            elif "final_advice" in row.cells:
                logged.append(row.cells)
            elif "causality" in row.cells:
                reflections[field_text(row.cells.get("_id"))] = row.cells
            else:
                importing = Term("Memory.import_records()", "'mentee memory import'")
                raise InputError(
                    f"{place}: this is not from SARA's memory or logs.",
                    Fix("For our own exports, use {}.", importing),
                )
    if reflections and not logged:
        raise InputError("Reflections hold no advice.", "Give the log of advice as well.")
    _join(found, logged, reflections)
    return found


def _from_memory(document: Row, place: str) -> list[Advice]:
    """Its embeddings are not used: the task's own embedder makes them again."""
    keys, records = document.get("reactive_keys"), document["reactive_records"]
    is_valid = isinstance(keys, list) and isinstance(records, list) and len(keys) == len(records)
    if not is_valid or not all(
        isinstance(record, dict) and field_text(record.get("final_advice")).strip() for record in records
    ):
        raise InputError(
            f"{place}: reactive_keys and reactive_records must be lists of one length, with a "
            "final_advice in each record."
        )
    return [_advice(record, record, field_text(key)) for key, record in zip(keys or (), records, strict=True)]


def _join(found: SaraFiles, logged: Sequence[Row], reflections: dict[str, Row]) -> None:
    pieces = Counter(field_text(row.get("_id")) for row in logged)
    for row in logged:
        question = field_text(row.get("_id"))
        reflection = reflections.get(question)
        if row.get("consequence") == "failure" or not field_text(row["final_advice"]).strip():
            found.left_out["from failed episodes"] += 1
        elif reflections and not (reflection and _is_causal(reflection)):
            found.left_out["not found to have caused the success"] += 1
        elif reflections and pieces[question] > 1:  # SARA keeps one reflection for each question.
            found.left_out["sharing one reflection with other advice"] += 1
        else:
            found.records.append(_advice(row, reflection or {}, field_text(row.get("analysis"))))


def _is_causal(reflection: Row) -> bool:
    return field_text(reflection.get("causality")).casefold() in ("true", "yes")


def _advice(row: Row, reflected: Row, analysis: str) -> Advice:
    texts = (
        field_text(reflected.get(key))
        for key in ("consequence", "rationale", "causal_feature", "feature_explanation")
    )
    reflection = Reflection(_is_causal(reflected), *texts) if "causality" in reflected else None
    details = AdviceDetails("imported", field_text(row.get("current_situation")), reflection)
    return Advice(
        analysis.strip(), field_text(row["final_advice"]).strip(), details, field_text(row.get("_id")) or None
    )


async def import_files(runner: AgentRunner, files: SaraFiles) -> dict[str, int]:
    context = runner.context
    task = await runner.memory.open()
    done = await context.store.read(seen_sources.all_of)
    records = [record for record in files.records if record.analysis or _digest(record) not in done]
    unanalysed = [position for position, record in enumerate(records) if not record.analysis]

    def save(connection: Connection) -> int:
        seen_sources.mark(connection, task, (_digest(records[i]) for i in unanalysed if records[i].analysis))
        analysed = [record for record in records if record.analysis]
        return advice.add(connection, tasks.require(connection, task.name), analysed)

    if unanalysed:
        async with runner.invocation([], is_journalled=True) as invocation:
            await _analyse(runner, invocation.run, records, unanalysed)
            added = await context.store.whole.write(save)
            invocation.is_finished = True
    else:
        added = await context.store.whole.write(save)
    return {"added": added, "known, forgotten or not analysable": len(files.records) - added} | files.left_out


async def _analyse(runner: AgentRunner, run: Run, records: list[Advice], positions: Sequence[int]) -> None:
    advisor, model = runner.advisor, runner.advisor.client.model

    async def analyse(position: int) -> None:
        situation = as_data(clipped(records[position].details.situation, model.window // 4))
        try:
            analysis = await advisor.analyse(run, Episode(Question("")), situation)
            records[position] = replace(records[position], analysis=analysis)
        except Rejected:
            pass
        except CallError as error:
            raise error.stopping("Analysing", "Running again pays only for what is left.") from None

    await runner.context.progress.each("Analysing", positions, analyse, lambda: run.caller.concurrency(model))


def _digest(record: Advice) -> str:
    return Question(record.details.situation + record.text).digest
