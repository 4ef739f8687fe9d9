"""What model calls used."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Usage:
    """What some model calls used. Two can be added with `+`.

    Attributes:
        calls: The number of calls.
        input_tokens: The tokens that the model read.
        output_tokens: The tokens that it wrote, including its thinking.
        thinking_tokens: The part of the output that was thinking.
        cached_tokens: The part of the input that was read from a prompt cache.
        cache_write_tokens: The part of the input that was written to a prompt cache.
        cost: The cost in US dollars, or None if a model's price is unknown.
        seconds: The calls' durations added up, which is more than the elapsed time when calls overlap.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    thinking_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = 0.0
    seconds: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.thinking_tokens + other.thinking_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.seconds + other.seconds,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes by name, ready for JSON."""
        return {name: getattr(self, name) for name in self.__slots__}

    def __str__(self) -> str:
        thinking = f" ({self.thinking_tokens:,} thinking)" if self.thinking_tokens else ""
        return (
            f"{self.calls:,} call{'' if self.calls == 1 else 's'}, {self.input_tokens:,} tokens in, "
            f"{self.output_tokens:,} out{thinking}, {dollars(self.cost)}"
        )


def dollars(cost: float | None) -> str:
    if cost is None:
        return "price unknown"
    if cost == 0:
        return "$0"
    if cost >= 1:
        return f"${cost:,.2f}"
    if cost >= 0.001:
        return f"${cost:.4f}"
    return f"${max(cost, 1e-6):.6f}"
