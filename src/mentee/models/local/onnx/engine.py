"""Answers many queries with one pass of the model, reading only the tokens that are not cached."""

from collections.abc import Sequence

import numpy as np

from mentee.models.local.engine.prefix_tree import Node, PrefixTree
from mentee.models.local.engine.queries import Logits, NextToken, Outcome, Query, States
from mentee.models.local.onnx.decoder import Decoder, EngineConfig
from mentee.models.local.onnx.packing import Span

# More would be no faster, and a request can be cancelled or can join only between passes.
_TOKENS_IN_A_PASS = 256


class Engine:
    def __init__(self, config: EngineConfig) -> None:
        self._tree = PrefixTree(config.capacity)
        self._decoder = Decoder(config)
        # A token goes through the upper layers only once logits are wanted after it.
        self._lower_layers = range(max(config.probe_layers))
        self._upper_layers = range(max(config.probe_layers), config.shape.layers)

    def step(self, queries: Sequence[Query]) -> list[Outcome]:
        """Make one pass, serving the queries in order. Those left unanswered are to be asked again."""
        self._tree.start_pass()
        outcomes = [Outcome() for _ in queries]
        spans: dict[range, list[Span]] = {self._lower_layers: [], self._upper_layers: []}
        finished: list[tuple[Query, list[Node], Outcome]] = []
        room = _TOKENS_IN_A_PASS
        for query, outcome in zip(queries, outcomes, strict=True):
            stages = self._stages(query)
            cached = _count_through(self._tree.find(query.tokens), stages[-1])
            # A request that is writing needs one token, and never waits behind a long prompt.
            allowed = 1 if len(query.tokens) == cached + 1 else max(room, 0)
            path = self._tree.insert(query.tokens[: cached + allowed])
            for layers in stages:
                spans[layers] += _claim(path, layers)
            outcome.tokens_read = len(path) - cached
            room -= outcome.tokens_read
            if len(path) == len(query.tokens):
                finished.append((query, path, outcome))
        for layers, stage_spans in spans.items():
            if stage_spans:
                self._decoder.forward(stage_spans, layers)
        self._answer(finished)
        return outcomes

    def clear_cache(self) -> None:
        self._tree.clear()

    def _stages(self, query: Query) -> list[range]:
        if isinstance(query, States):
            return [self._lower_layers]
        return [self._lower_layers, self._upper_layers]

    def _answer(self, finished: Sequence[tuple[Query, list[Node], Outcome]]) -> None:
        writing: list[tuple[int, Outcome]] = []
        for query, path, outcome in finished:
            match query:
                case States():
                    states = self._decoder.probe_states([node.slot for node in path[query.start :]])
                    outcome.answer = np.stack([states[-1], states.mean(axis=0)])
                case Logits():
                    outcome.answer = self._decoder.logits(path[-1].slot, query.candidates)
                case NextToken():
                    writing.append((path[-1].slot, outcome))
        if writing:
            tokens = self._decoder.likeliest_tokens([slot for slot, _ in writing])
            for token, (_, outcome) in zip(tokens, writing, strict=True):
                outcome.answer = token


def _count_through(path: Sequence[Node], layers: range) -> int:
    """Count the tokens that have been through these layers. They are always the first of a path."""
    return sum(node.depth >= layers.stop for node in path)


def _claim(path: Sequence[Node], layers: range) -> list[Span]:
    """Return the span that still needs these layers, if any, and mark it so that no other query adds it."""
    nodes = path[_count_through(path, layers) :]
    if not nodes:
        return []
    for node in nodes:
        node.depth = layers.stop
    return [Span([node.slot for node in path], [node.token for node in nodes])]
