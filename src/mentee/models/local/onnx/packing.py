"""Packs the new tokens of several sequences into one pass, and masks what each of them may attend to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Blocks of this many tokens keep the scores in the CPU's cache, and skip most of what a causal mask hides.
_MAX_BLOCK_TOKENS = 64
# Fetching a key from the attention cache takes about as long as scoring it for this many tokens.
_FETCH_COST = 8
_HIDDEN = -1e30


@dataclass(frozen=True)
class Span:
    """The new tokens at the end of one sequence."""

    slots: Sequence[int]
    """The cache slot of every token of the sequence, from its first."""
    tokens: Sequence[int]

    @property
    def start(self) -> int:
        """The position of the first new token."""
        return len(self.slots) - len(self.tokens)


@dataclass(frozen=True)
class Block:
    """Consecutive tokens of a pass that attend together."""

    rows: slice
    slots: NDArray[np.int64]
    """The slots that any of them can see."""
    mask: NDArray[np.float32]
    """What is added to the score of each token for each slot."""


def attention_blocks(spans: Sequence[Span]) -> list[Block]:
    """Cover the spans' new tokens, in order, with blocks."""
    blocks = []
    first_row = 0
    for group in _groups(spans):
        blocks.append(_block(group, first_row))
        first_row = blocks[-1].rows.stop
    return blocks


def _pieces(spans: Sequence[Span]) -> Iterator[Span]:
    for span in spans:
        for offset in range(0, len(span.tokens), _MAX_BLOCK_TOKENS):
            tokens = span.tokens[offset : offset + _MAX_BLOCK_TOKENS]
            yield Span(span.slots[: span.start + offset + len(tokens)], tokens)


def _groups(spans: Sequence[Span]) -> Iterator[list[Span]]:
    """Put neighbours together where they share so long a prefix that one block costs less than two."""
    group: list[Span] = []
    visible: set[int] = set()
    for span in _pieces(spans):
        tokens = sum(len(member.tokens) for member in group)
        joined_tokens = tokens + len(span.tokens)
        cost_apart = _cost(tokens, len(visible)) + _cost(len(span.tokens), len(span.slots))
        cost_joined = _cost(joined_tokens, len(visible.union(span.slots)))
        if group and (joined_tokens > _MAX_BLOCK_TOKENS or cost_joined > cost_apart):
            yield group
            group, visible = [], set()
        group.append(span)
        visible.update(span.slots)
    if group:
        yield group


def _cost(tokens: int, slots: int) -> int:
    return (tokens + _FETCH_COST) * slots


def _block(spans: Sequence[Span], first_row: int) -> Block:
    # In order of position and not of slot, so that sums are rounded alike wherever the keys are stored.
    visible = list(dict.fromkeys(slot for span in spans for slot in span.slots))
    column_of = {slot: column for column, slot in enumerate(visible)}
    mask = np.full((sum(len(span.tokens) for span in spans), len(visible)), _HIDDEN, np.float32)
    row = 0
    for span in spans:
        columns = np.array([column_of[slot] for slot in span.slots])
        for position in range(span.start, len(span.slots)):
            mask[row, columns[: position + 1]] = 0
            row += 1
    return Block(slice(first_row, first_row + row), np.array(visible, np.int64), mask)
