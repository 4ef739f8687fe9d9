"""Replaces personal data with typed placeholders, before anything is embedded, stored or sent."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any

import regex

from mentee.errors import InputError
from mentee.example import Example, Input, LabelValue, as_text, checked_label, label_text
from mentee.util.text import excerpt

_SECONDS_FOR_A_TEXT = 2
_MAX_PASSES = 5
_OTHER = "OTHER_"
_PLAIN_WORDS = regex.compile(r"[\p{L}\p{M}_ ]*")
_GAP = r"[\p{Zs}\p{Pd}.]"
_BREAK = r"[\s\p{Pd}.]{1,4}"
_DATE = r"(?:\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4})(?![-./]?\d)"


def _is_card(found: str) -> bool:
    """Apply the Luhn check."""
    digits = [int(digit) for digit in reversed(found) if digit.isdecimal()]
    doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
    return 13 <= len(digits) <= 19 and (sum(digits[::2]) + sum(doubled)) % 10 == 0


def _is_phone(found: str) -> bool:
    is_amount = regex.fullmatch(r"[1-9]\d{0,2}([ .]\d{3})+|\d+\.\d*[1-9]\d*|\d+\.00", found)
    min_digits = 7 if found[0] in "+(0" or regex.fullmatch(r"\d{3}-\d{4}", found) else 9
    return (
        min_digits <= sum(map(str.isdecimal, found)) <= 15
        and not is_amount
        and not regex.fullmatch(_DATE, found)
    )


# Of each kind, the strictest form comes first, so that a number beside it is not taken for a part of it.
_BUILT_IN: dict[str, tuple[Sequence[str], Callable[[str], bool]]] = {
    "email": ([r"(?<![\w.%+-]|\w')[\w.%+-][\w.%+'-]{0,253}[@＠][\w-]+(?:\.[\w-]+)+"], bool),
    "card": (
        [
            r"(?<!\d)\d{13,19}(?!\d)",
            rf"(?<!\d)\d{{4}}({_GAP})(?:\d{{4}}\1\d{{4}}\1\d{{4}}|\d{{6}}\1\d{{4,5}})(?!\d)",
            rf"(?<!\d)\d(?:{_GAP}?\d){{12,18}}(?!\d)",
            # Over tabs and lines only in a card's own groups, or broken once: a column of numbers is no card.
            rf"(?<!\d)\d{{4}}(?:(?:{_BREAK}\d{{4}}){{3}}|{_BREAK}\d{{6}}{_BREAK}\d{{4,5}})(?!\d)",
            r"(?<!\d)\d{1,18} ?[\t\r\n]+ ?\d{1,18}(?!\d)",
        ],
        _is_card,
    ),
    "phone": (
        [
            rf"(?<![\d+])(?:\+\d{{1,3}}{_GAP}?)?(?:\(\d{{3}}\) ?|\d{{3}}{_GAP})\d{{3}}{_GAP}\d{{4}}(?!\d)",
            rf"(?<!\d){_DATE}|(?:(?<!\d)\(?\+|(?<![A-Za-z\d+(]|\d-)\(?)\d(?:(?:{_GAP}|[/()]){{0,2}}\d){{6,14}}(?!\d)",
        ],
        _is_phone,
    ),
}


def checked_masks(masks: Sequence[str]) -> tuple[str, ...]:
    """Check that each mask is email, phone, card, all, or NAME=PATTERN."""
    given = [masks] if isinstance(masks, str) else masks
    spelt = tuple(dict.fromkeys(name for mask in given for name in (_BUILT_IN if mask == "all" else [mask])))
    _rules(spelt)
    return spelt


def masked(example: Example, masks: Sequence[str], label_too: bool = False) -> Example:
    """Return the example with placeholders for its personal data.

    A second value of one kind in an example is numbered, so that values which differ still do. `label_too` is
    for a label that is written and not chosen: a record, a text, or the agent's answer. A value of the label
    that the input lacks gets a placeholder of its own, which no input's value is ever put in place of.
    """
    if not masks:
        return example
    masker = _Masker(_rules(tuple(masks)))
    hide = masker.hide
    return replace(
        example,
        input=hide(example.input),
        options=hide(example.options),
        label=masker.hide_label(example.label) if example.options or label_too else example.label,
        note=hide(example.note),
        id=hide(example.id) if isinstance(example.id, str) else example.id,
        metadata=hide(example.metadata),
    )


def would_mask(example: Example, masks: Sequence[str], label_too: bool = False) -> bool:
    return masked(example, masks, label_too) != example


def unmasked(label: LabelValue, example: Example, masks: Sequence[str]) -> LabelValue:
    """A written answer with the example's own values in the place of their placeholders."""
    masker = _Masker(_rules(tuple(masks)))
    masker.hide(example.input)
    return checked_label(
        _replaced(label, {hidden: value for (_, value), hidden in masker.placeholders.items()})
    )


def unknown_placeholders(label: LabelValue, input: Input, masks: Sequence[str]) -> list[str]:
    """Those in a written answer that stand for nothing in the masked input."""
    found = regex.findall(_any_placeholder(masks), label_text(label)) if masks else []
    return [placeholder for placeholder in found if placeholder not in as_text(input)]


def with_others_marked(label: LabelValue, input: Input, masks: Sequence[str]) -> LabelValue:
    """A lesson's label as `masked` leaves it. Those stored in formats 1 and 2 numbered all values alike."""
    unknown = [one for one in unknown_placeholders(label, input, masks) if not one.startswith(f"[{_OTHER}")]
    marked = {placeholder: f"[{_OTHER}{placeholder[1:]}" for placeholder in unknown}
    return checked_label(_replaced(label, marked)) if marked else label


_Rule = tuple[str, Any, Callable[[str], bool]]


class _Masker:
    def __init__(self, rules: Sequence[_Rule]) -> None:
        self._rules = rules
        self.placeholders: dict[tuple[str, str], str] = {}
        """By the name of the mask, and the value."""
        self._counts: Counter[str] = Counter()
        self._prefix = ""

    def hide(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self.hide_name(name): self.hide(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide(item) for item in value]
        if not isinstance(value, str | int | float) or isinstance(value, bool):
            return value
        text, before = str(value), None
        for _ in range(_MAX_PASSES):  # What is left beside a placeholder may now stand out.
            if text != before:
                before, text = text, reduce(self._apply, self._rules, text)
        return value if text == str(value) else text

    def hide_name(self, name: str) -> Any:
        """A name of plain words stays, or a pattern for people's names would take `Subject` too."""
        return name if _PLAIN_WORDS.fullmatch(name) else self.hide(name)

    def hide_label(self, label: Any) -> Any:
        self._prefix = _OTHER
        hidden = self.hide(label)
        self._prefix = ""
        return hidden

    def _placeholder(self, name: str, value: str) -> str:
        if self._prefix and (name, value) not in self.placeholders:  # A label may tidy what it copies.
            alike = (
                one
                for (of, seen), one in self.placeholders.items()
                if (of, _bare(seen)) == (name, _bare(value))
            )
            if known := next(alike, None):
                return known
        if (name, value) not in self.placeholders:
            title = self._prefix + name
            self._counts[title] += 1
            number = self._counts[title]
            self.placeholders[name, value] = f"[{title}]" if number == 1 else f"[{title}_{number}]"
        return self.placeholders[name, value]

    def _apply(self, text: str, rule: _Rule) -> str:
        name, pattern, is_real = rule

        def placeholder(found: Any) -> str:
            return self._placeholder(name, found[0]) if found[0] and is_real(found[0]) else str(found[0])

        try:
            return str(pattern.sub(placeholder, text, timeout=_SECONDS_FOR_A_TEXT + len(text) / 1e5))
        except TimeoutError:
            raise InputError(
                f"The mask {name.lower()} takes too long on some text.", "Simplify its pattern."
            ) from None


def _bare(value: str) -> str:
    return str(regex.sub(r"[\s()]|(?<=[\d)])[\p{Pd}./](?=\d)", "", value.casefold()))


def _replaced(value: Any, texts: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {_replaced(name, texts): _replaced(item, texts) for name, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, texts) for item in value]
    if isinstance(value, str):
        return regex.sub(r"\[\w+\]", lambda found: texts.get(found[0], found[0]), value)
    return value


def _any_placeholder(masks: Sequence[str]) -> str:
    names = "|".join(regex.escape(mask.partition("=")[0].upper()) for mask in masks)
    return rf"\[(?:{_OTHER})?(?:{names})(?:_\d+)?\]"


@lru_cache(maxsize=64)
def _rules(masks: tuple[str, ...]) -> list[_Rule]:
    rules: list[_Rule] = []
    for mask in (mask for mask in masks if mask not in _BUILT_IN):
        name, _, pattern = mask.partition("=")
        if not (regex.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) and pattern):
            raise InputError(
                f"Cannot mask '{excerpt(mask)}'.", "Give email, phone, card, all, or NAME=PATTERN."
            )
        try:
            regex.compile(pattern)
            # A placeholder is matched first and left alone, so that masking twice changes nothing.
            rules.append(
                (name.upper(), regex.compile(rf"{_any_placeholder(masks)}(*SKIP)(*FAIL)|(?:{pattern})"), bool)
            )
        except (regex.error, RecursionError, OverflowError) as error:
            raise InputError(
                f"The pattern of the mask {name} is not valid: {error}.", "Correct it."
            ) from None

    def built_in(*kinds: str) -> list[_Rule]:
        chosen = ((kind, *_BUILT_IN[kind]) for kind in kinds if kind in masks)
        return [
            (kind.upper(), regex.compile(pattern), is_real)
            for kind, patterns, is_real in chosen
            for pattern in patterns
        ]

    # The user's patterns must not break up an address or a card, but know their numbers better than we do.
    return [*built_in("email", "card"), *rules, *built_in("phone")]
