"""The prompts that turn critiques into rules and merge rules, and the reading of their replies."""

import re
from collections import Counter
from collections.abc import Sequence

from mentee.core.prompts import as_line, clipped
from mentee.example import as_text, tags_of
from mentee.learner.prompts import Prompter
from mentee.memory.records import Lesson
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Field, Request, estimate_tokens
from mentee.task import rule_opening

_MAX_RULES = 12
_LONGEST_RULE = 280
_RULE_TOKENS = 36
_ENTRY_PART_TOKENS = 80
# Even in a large window: a chunk is what one new lesson costs, and models skim long lists.
_LARGEST_CHUNK = 6000
_OPTION_OPENINGS = ("Choose the option that", "Prefer options", "Avoid options")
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
        return self._request("distil", covered, entries=entries)

    def merge(self, rules: Sequence[str], covered: Sequence[Lesson]) -> Request:
        return self._request("merge", covered, rules=[as_line(rule) for rule in rules])

    def read(self, reply: str) -> tuple[str, ...]:
        stated = next((found["rules"] for found in json_objects(reply) if "rules" in found), None)
        if not isinstance(stated, list):
            stated = _BULLET.findall(stated if isinstance(stated, str) else reply)
        rules = tuple(dict.fromkeys(text for rule in stated if (text := sentence(rule, _LONGEST_RULE))))
        if not rules:
            raise Unusable("it holds no list of rules")
        return rules[: self.max_rules]

    def _request(self, template: str, covered: Sequence[Lesson], **values: object) -> Request:
        model = self.prompter.model
        openings = self._openings(covered)
        count = len(openings) if model.follows_openings else self.max_rules
        text = self.prompter.templates.render(template, most=count, json=model.writes_json, **values)
        field = Field("rules", lead="\n- ", openings=openings, tokens=_RULE_TOKENS, items=count)
        return Request((self.prompter.system, {"role": "user", "content": text}), (field,))

    def _openings(self, covered: Sequence[Lesson]) -> tuple[str, ...]:
        """The embedded model writes one rule for each label, starting with those most often missed."""
        if self.prompter.kind.has_options:
            return _OPTION_OPENINGS[: self.max_rules]
        mistakes: Counter[str] = Counter()
        for lesson in covered:
            said = () if lesson.first_answer is None else tags_of(lesson.first_answer)
            for tag in tags_of(lesson.label):
                mistakes[self.prompter.name_of(tag)] += tag not in said
        return tuple(rule_opening(name) for name, _ in mistakes.most_common(self.max_rules)) or ("Answer",)
