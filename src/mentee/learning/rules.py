"""The prompts that turn critiques into rules, and the reading of rules without the lessons' own words."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

from mentee.example import LabelValue, as_text
from mentee.memory.records import Lesson
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Field, Request, estimate_tokens
from mentee.models.templates import as_line, clipped
from mentee.prediction.prompts import Prompter
from mentee.task import Task, rule_opening
from mentee.util.passages import sentences_of

_WORDS_IN_A_QUOTATION = 6
_RECURRING = 4
_SHORTEST_RARE_WORD = 4
_FEW_WORDS = 5
# Scripts that are written without spaces have no words to count.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W{_UNSPACED}]+(?:[.,@-](?=\w*[\d.])\w+)*")
_ILLUSTRATION = re.compile(r"\s*\([^()]*\)|,?\s+(?:such as|like|e\.g\.|for example|as in)[ ,].*?(?=\.?$)")

ALL_QUOTE = "every rule quotes a name, a number or the wording of an example"

_MAX_RULES = 12
_LONGEST_RULE = 280
_RULE_TOKENS = 36
_ENTRY_PART_TOKENS = 80
# Even in a large window: a chunk is what one new lesson costs, and models skim long lists.
_LARGEST_CHUNK = 6000
_TEMPLATES = ("task", "entry", "distil", "merge")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+(.+)$", re.M)


class Quotations:
    """Finds what a text quotes from lessons: their names, numbers and rare words, and runs of their words.

    What the instruction and the labels say is no quotation, nor what a teacher's notes keep saying.
    """

    def __init__(self, task: Task, sources: Sequence[Lesson]) -> None:
        noted = Counter(word for lesson in sources for word in set(_folded(lesson.note or "")))
        own = [task.instruction or "", *(f"{label.name} {label.description or ''}" for label in task.labels)]
        own_words = _folded(" ".join([*own, " ".join(own).replace("_", " ")]))
        texts = [text for lesson in sources for text in _texts_of(lesson)]
        # A word that some lesson writes in small letters is no name.
        ordinary = {
            word for text in texts for word in _WORD.findall(text) if word.isalpha() and word.islower()
        }
        self._identifiers = {word for text in texts for word in _names_and_numbers(text)} - ordinary
        self._identifiers |= _rare_words(sources)
        self._identifiers -= {*own_words, *(word for word in noted if noted[word] >= _RECURRING)}
        self._runs = {run for text in texts for run in _runs(_folded(text))} - set(_runs(own_words))

    def are_in(self, text: str) -> bool:
        words = _folded(text)
        return not (self._identifiers.isdisjoint(words) and self._runs.isdisjoint(_runs(words)))

    def removed_from(self, text: str) -> str | None:
        """The text without the illustrations that quote a lesson. None if it still quotes one."""
        if not self.are_in(text):
            return text
        shorter = _ILLUSTRATION.sub(lambda found: "" if self.are_in(found[0]) else found[0], text)
        return None if self.are_in(shorter) else shorter


def _texts_of(lesson: Lesson) -> list[str]:
    fields = [lesson.input] if isinstance(lesson.input, str) else lesson.input.values()
    return [*fields, *(lesson.options or ())]


def _names_and_numbers(text: str) -> Iterator[str]:
    for part in sentences_of(text, keeps_names=True):
        words = _WORD.findall(part)
        for position, word in enumerate(words):
            # A sentence's first word has a capital anyway, so it counts only before another such word.
            neighbour = words[1] if position == 0 and len(words) > 1 else word
            is_name = _is_capitalised(word) and _is_capitalised(neighbour) and len(words) > 1
            is_number = len(word) > 1 and any(map(str.isdigit, word))
            if is_name or is_number or "@" in word:
                yield word.casefold()


def _rare_words(sources: Sequence[Lesson]) -> set[str]:
    """The words that only one lesson has, and no English dictionary. Short ones are mostly acronyms.

    A dictionary that lacks much of what the lessons say cannot tell which words are rare.
    """
    used = (word for lesson in sources for word in set(_folded(" ".join(_texts_of(lesson)))))
    counts = Counter(word for word in used if len(word) >= _SHORTEST_RARE_WORD)
    lacking = {word for word in counts if word not in _dictionary() and f"{word}'t" not in _dictionary()}
    if sum(counts[word] for word in lacking if word.isalpha()) > max(counts.total() / 3, _FEW_WORDS):
        return set()
    return {word for word in lacking if counts[word] == 1}


@cache
def _dictionary() -> Container[str]:
    from spellchecker import SpellChecker

    return frozenset(SpellChecker())


def _is_capitalised(word: str) -> bool:
    """Whether it is written like a name. Words all in capitals are mostly abbreviations or shouting."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return word[0].isupper() and not word.isupper() and word.casefold() not in ENGLISH_STOP_WORDS


def _folded(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _runs(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    size = _WORDS_IN_A_QUOTATION
    return (tuple(words[start : start + size]) for start in range(len(words) - size + 1))


class RulePrompts:
    def __init__(self, prompter: Prompter, tightness: float = 1.0) -> None:
        self.prompter = prompter
        window = prompter.model.window
        self.max_rules = max(min(_MAX_RULES, window // 256), 2)
        reply = self.max_rules * (_RULE_TOKENS + 20) + min(prompter.model.thinking_tokens, window // 4)
        free = window - estimate_tokens(prompter.system["content"]) - reply - 100
        self.budget = max(int(min(free, _LARGEST_CHUNK) * tightness), 100)
        """Tokens of critiques or rules in one prompt."""
        self.fan_in = max(self.budget // (self.max_rules * estimate_tokens("x" * _LONGEST_RULE)), 2)

    @cached_property
    def basis(self) -> str:
        """A hash of what rules are written under, besides their lessons."""
        prompter = self.prompter
        templates = [prompter.templates.identity[name] for name in _TEMPLATES]
        shown = [prompter.task.instruction, prompter.model.spec, templates]
        return hashlib.sha256(json.dumps(shown).encode()).hexdigest()[:16]

    def entry(self, lesson: Lesson) -> str:
        clip = min(_ENTRY_PART_TOKENS, self.budget // 6)
        text = as_text(lesson.input, self.prompter.task.settings.prompted_fields)
        if lesson.note and self.prompter.model.needs_scaffolding:  # Its own reasons only blur a teacher's.
            lesson = replace(lesson, critique=None)
        options = [as_line(clipped(option, clip)) for option in lesson.options or ()]
        return self.prompter.templates.render(
            "entry",
            input=as_line(clipped(text, clip)),
            options=options if len(options) <= 6 else [],
            **self.prompter.review_values(lesson, clip),
        )

    def distil(self, entries: Sequence[str], covered: Sequence[Lesson]) -> Request:
        return self._request("distil", self._openings(covered), self.max_rules, entries=entries)

    def merge(self, rules: Sequence[str], covered: Sequence[Lesson]) -> Request:
        lines = [as_line(rule) for rule in rules]
        return self._request("merge", self._openings(covered), self.max_rules, rules=lines)

    def contrast(self, pair: Sequence[LabelValue], shown: Sequence[Lesson]) -> Request:
        first, second = names = [self.prompter.name_of(label) for label in pair]
        values = {"first": as_line(first), "second": as_line(second), "entries": list(map(self.entry, shown))}
        return self._request("contrast", tuple(map(rule_opening, names)), len(names), **values)

    def reader(self, covered: Sequence[Lesson]) -> Callable[[str], tuple[str, ...]]:
        """What reads the rules in a reply. It leaves out those that quote one of these lessons."""
        return partial(self._read, Quotations(self.prompter.task, covered))

    def _read(self, quotations: Quotations, reply: str) -> tuple[str, ...]:
        stated = next((found["rules"] for found in json_objects(reply) if "rules" in found), None)
        if not isinstance(stated, list):
            stated = _BULLET.findall(stated if isinstance(stated, str) else reply)
        written = [text for rule in stated if (text := sentence(rule, _LONGEST_RULE))]
        if not written:
            raise Unusable("it holds no list of rules")
        rules = tuple(dict.fromkeys(filter(None, map(quotations.removed_from, written))))
        if not rules:
            raise Unusable(ALL_QUOTE)
        return rules[: self.max_rules]

    def _request(self, template: str, openings: tuple[str, ...], max_rules: int, **values: object) -> Request:
        model = self.prompter.model
        count = len(openings) if model.follows_openings else max_rules
        text = self.prompter.templates.render(template, most=count, json=model.writes_json, **values)
        field = Field("rules", lead="\n- ", openings=openings, tokens=_RULE_TOKENS, items=count)
        return Request((self.prompter.system, {"role": "user", "content": text}), (field,))

    def _openings(self, covered: Sequence[Lesson]) -> tuple[str, ...]:
        answers = ((lesson.label, lesson.first_answer) for lesson in covered)
        return tuple(self.prompter.kind.rule_openings(self.prompter.task, answers)[: self.max_rules])
