"""What a search for a better instruction found."""

import difflib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from mentee.messages import Message, Surface
from mentee.util.statistics import Interval


@dataclass(frozen=True)
class Verdict:
    """One strategy on the held-out lessons, with the old texts and with the new.

    Attributes:
        before: Its mean score with the old texts: chrF for free text, F1 for a record or tags, or else
            accuracy.
        after: The same with the new ones.
        interval: The paired 95% interval of the gain.
    """

    before: float
    after: float
    interval: Interval

    @property
    def gain(self) -> float:
        """`after` less `before`."""
        return self.after - self.before

    def __str__(self) -> str:
        low, high = (100 * bound for bound in self.interval)
        return (
            f"{self.before:.0%} to {self.after:.0%}, {100 * self.gain:+.1f} points [{low:+.0f}, {high:+.0f}]"
        )


@dataclass(frozen=True)
class Improvement:
    """What `improve` found. Print it for the change as a diff, and the gain.

    Attributes:
        summary: What to make of it, and what to do next. `conclusion` is the same as a text.
        before: The texts that would be replaced, under `"instruction"` or `"label NAME"`.
        after: What would replace them. It is empty if nothing better was found.
        searched: The number of lessons that the search saw.
        held_out: The number that it did not see, on which the result was judged.
        verdicts: The result for `"auto"`, and for the model with no lessons in its prompt, `"model"`.
        is_better: Whether one of those gained, and neither lost.
        change: If it was applied, the number by which `undo` takes it back.
    """

    summary: Message
    before: Mapping[str, str | None] = field(default_factory=dict)
    after: Mapping[str, str | None] = field(default_factory=dict)
    searched: int = 0
    held_out: int = 0
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    is_better: bool = False
    change: int | None = None

    @property
    def conclusion(self) -> str:
        """What to make of it, in words for a person."""
        return str(self.summary)

    @property
    def diff(self) -> list[str]:
        """Each text's name, then its lines after `- ` (removed), `+ ` (added) or two spaces."""
        lines = []
        for name, after in self.after.items():
            compared = difflib.ndiff((self.before[name] or "").splitlines(), (after or "").splitlines())
            lines += [f"@@ {name}", *(line for line in compared if not line.startswith("?"))]
        return lines

    def to_dict(self, surface: Surface = "python") -> dict[str, Any]:
        """The result as `mentee improve --json` prints it.

        Args:
            surface: Whom the conclusion is worded for.
        """
        verdicts = {name: asdict(verdict) | {"gain": verdict.gain} for name, verdict in self.verdicts.items()}
        parts = {name: value for name, value in asdict(self).items() if name != "summary"}
        return (
            {"conclusion": self.summary.render(surface)} | parts | {"verdicts": verdicts, "diff": self.diff}
        )

    def __str__(self) -> str:
        return self.render("python")

    def render(self, surface: Surface) -> str:
        """The change as a diff, the gain and the conclusion.

        Args:
            surface: Whom the conclusion is worded for.
        """
        if not self.verdicts:
            return self.summary.render(surface)
        heading = f"On {self.held_out} lessons that the search never saw, with 95% intervals:"
        gains = [f"  auto: {self.verdicts['auto']}", f"  the model alone: {self.verdicts['model']}"]
        return "\n".join([*self.diff, "", heading, *gains, self.summary.render(surface)])
