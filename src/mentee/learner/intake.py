"""Checks a batch of labelled examples as a whole, before anything is stored."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from mentee.errors import InputError
from mentee.example import Example, label_key, label_text, tags_of
from mentee.learner.label_kinds import as_kind, with_median_last
from mentee.masking import masked
from mentee.memory.records import Task
from mentee.memory.teaching import group_by_lesson
from mentee.util.text import counted, excerpt, name_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValidatedBatch:
    groups: dict[str, list[Example]]
    """By lesson id."""
    skipped: int

    def check_fields(self, task: Task, known: Sequence[str], fields: Sequence[str]) -> None:
        """Other input columns would turn every row into a new lesson, past corrections and forgetting."""
        unused = next(iter(self.groups.values()))[0].metadata
        is_renamed = len(known) == len(fields) == 1 and name_key(known[0]) not in map(name_key, unused)
        if known and set(known) != set(fields) and not is_renamed:
            raise InputError(
                f"Task '{task.name}' takes its input from {', '.join(known)}, not "
                f"{', '.join(fields)}. Use another "
                f"--task, or start afresh with: mentee memory forget --all --task {task.name}"
            )


def check_fits(task: Task, examples: Sequence[Example]) -> None:
    refuse_advice(task)
    if examples and (task.kind == "options") != bool(examples[0].options):
        has, wants = (
            ("options", "a fixed set of labels") if examples[0].options else ("no options", "options")
        )
        raise InputError(
            f"These examples have {has}, but task '{task.name}' has {wants}. Use another --task."
        )


def refuse_advice(task: Task) -> None:
    if task.kind == "advice":
        raise InputError(
            f"Task '{task.name}' holds the agent's advice. Use 'mentee agent', or another --task."
        )


def usable_examples(examples: Iterable[Example]) -> tuple[list[Example], int]:
    """Those with an input and a label, and how many others there are."""
    if isinstance(examples, str | bytes | Mapping) or not isinstance(examples, Iterable):
        raise InputError("Give a list of examples. For a file, pass read_examples(path).")
    given = list(examples)
    if stray := [example for example in given if not isinstance(example, Example)]:
        raise InputError(f"{excerpt(repr(stray[0]))} is not an Example. Write Example(input, label).")
    labelled = [example for example in given if example.label is not None]
    usable = [example for example in labelled if not example.is_blank]
    if not usable:
        raise InputError("No example has both an input and a label. Check --input and --label.")
    for number, lack in ((len(given) - len(labelled), "a label"), (len(labelled) - len(usable), "an input")):
        if number:
            log.warning("Skipping %s without %s.", counted(number, "row"), lack)
    return usable, len(given) - len(usable)


def take_in(task: Task, usable: Sequence[Example], skipped: int) -> ValidatedBatch:
    if len({bool(example.options) for example in usable}) > 1:
        odd = next(example for example in usable if not example.options)
        raise InputError(
            f"Some examples have options, but '{excerpt(odd.input)}' has none. Give all of them options."
        )
    check_fits(task, usable)
    usable = as_kind(task, [masked(example, task.settings.mask) for example in usable])
    groups = group_by_lesson(usable)
    if task.kind != "scale":
        _report_repeats(groups, len(usable))
    elif rated := sum(len(group) > 1 for group in groups.values()):
        log.info("Several scores were given to %s; the median stands.", counted(rated, "input"))
        groups = {id: with_median_last(task, group) for id, group in groups.items()}
    if task.kind != "options":
        _report_spellings(usable)
    return ValidatedBatch(groups, skipped)


def _report_repeats(groups: dict[str, list[Example]], rows: int) -> None:
    if rows > len(groups):
        log.info(
            "%s repeat an earlier input; each input becomes one lesson.", counted(rows - len(groups), "row")
        )
    conflicts = [group for group in groups.values() if len({label_key(one.label or 0) for one in group}) > 1]
    if conflicts:
        first = conflicts[0]
        log.warning(
            "%s given different labels; the last one stands. For example '%s': %s.",
            counted(len(conflicts), "input") + (" was" if len(conflicts) == 1 else " were"),
            excerpt(first[0].input),
            excerpt(", then ".join(str(one.label) for one in first), 100),
        )


def _report_spellings(examples: list[Example]) -> None:
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    for example in examples:
        assert example.label is not None
        for tag in tags_of(example.label):
            spellings[label_key(tag)][label_text(tag)] = None
    for spelt in [list(spelt) for spelt in spellings.values() if len(spelt) > 1][:10]:
        log.warning("Taking %s as one label.", " and ".join(repr(excerpt(text)) for text in spelt[:5]))
    alike: dict[str, list[str]] = defaultdict(list)
    for key in spellings:
        alike[" ".join(key.rstrip(".!").replace("_", " ").split())].append(key)
    for keys in [keys for keys in alike.values() if len(keys) > 1][:10]:
        log.warning(
            "%s are kept as different labels. If they are one, see 'mentee memory labels --merge'.",
            " and ".join(map(repr, keys)),
        )
    if len(examples) >= 20 and len(examples) * 0.9 < len(spellings) <= len(examples):
        log.warning("Nearly every row has a label of its own. Is --label the right column?")
