"""The prompts that turn critiques into rules and merge rules, and the reading of their replies."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from mentee.core.prompts import as_line, clipped
from mentee.example import LabelValue, as_text
from mentee.learner.prompts import Prompter
from mentee.learner.quoting import Quotations
from mentee.memory.records import Lesson
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Field, Request, estimate_tokens
from mentee.task import rule_opening

ALL_QUOTE = "every rule quotes a name, a number or the wording of an example"

_MAX_RULES = 12
_LONGEST_RULE = 280
_RULE_TOKENS = 36
_ENTRY_PART_TOKENS = 80
# Even in a large window: a chunk is what one new lesson costs, and models skim long lists.
_LARGEST_CHUNK = 6000
_TEMPLATES = ("task", "entry", "distil", "merge")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+(.+)$", re.M)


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
