"""Answers queries with a model of Transformers, reading only the tokens that are not cached."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers

from mentee.errors import ModelError
from mentee.models.local.backend import Tokens
from mentee.models.local.engine.prefix_tree import Node, PrefixTree
from mentee.models.local.engine.queries import Logits, Outcome, Query, States
from mentee.models.local.hf import loading
from mentee.models.local.hf.setup import BANDS, AskPlan, Plan, Setup

# Enough for each request that runs at once to keep its prompt and its reply so far.
_SAVED_CACHES = 16
_OUTPUTS = {"use_cache": True, "output_hidden_states": True, "return_dict": True}


class Engine:
    def __init__(self, setup: Setup) -> None:
        torch.set_num_threads(setup.threads)
        self._setup = setup
        with loading.explained(setup.name):
            self._config = loading.read_config(setup)
            self._plan = loading.make_plan(setup, self._config)

    def step(self, queries: Sequence[Any]) -> list[Outcome]:
        """Serve the queries in order, for one pass. Those left unanswered are to be asked again."""
        if isinstance(queries[0], AskPlan):
            return [Outcome(answer=self._plan)]
        with loading.explained(self._setup.name), torch.no_grad():
            return self._reader.step(queries)

    def clear_cache(self) -> None:
        self._reader.clear()

    @cached_property
    def _reader(self) -> "_Together | _InTurn":
        model = loading.load(self._setup, self._config, self._plan.device)
        return _Together(model, self._plan) if self._plan.shares_passes else _InTurn(model)


class _Together:
    """Packs the new tokens of all queries into one row, masked so that each sees only its own sequence."""

    def __init__(self, model: Any, plan: Plan) -> None:
        self._model, self._text = model, model.config.get_text_config()
        self._tree, self._cache = PrefixTree(plan.capacity), _SlotCache(plan.capacity)
        self._states = torch.empty(plan.capacity, len(BANDS) * self._text.hidden_size, device=model.device)
        self._tokens_in_a_pass = 1024 if model.device.type == "cuda" else 256

    def step(self, queries: Sequence[Query]) -> list[Outcome]:
        self._tree.start_pass()
        outcomes = [Outcome() for _ in queries]
        finished: list[tuple[Query, list[Node], Outcome]] = []
        # Each token to read, with a sequence that it is part of.
        due: dict[Node, list[Node]] = {}
        for query, outcome in zip(queries, outcomes, strict=True):
            cached = len(self._tree.find(query.tokens))
            # A request that is writing needs one token, and never waits behind a long prompt.
            room = 1 if len(query.tokens) == cached + 1 else max(self._tokens_in_a_pass - len(due), 0)
            path = self._tree.insert(query.tokens[: cached + room])
            outcome.tokens_read = len(path) - cached
            due |= dict.fromkeys(path[cached:], path)
            if len(path) == len(query.tokens):
                finished.append((query, path, outcome))
        # Logits are not cached, so a token that they are wanted after is read again.
        ends = {path[-1]: path for query, path, _ in finished if not isinstance(query, States)}
        logits = self._read(due | ends, list(ends)) if due or ends else {}
        for query, path, outcome in finished:
            if isinstance(query, States):
                outcome.answer = _answer(query, self._states[[node.slot for node in path[query.start :]]])
            else:
                outcome.answer = _answer(query, logits[path[-1]])
        return outcomes

    def clear(self) -> None:
        self._tree.clear()

    def _read(self, due: dict[Node, list[Node]], ends: Sequence[Node]) -> dict[Node, Any]:
        """Take these tokens through the model. Returns the logits that follow each of the `ends`."""
        paths = {id(path): path for path in due.values()}
        position = {node: place for path in paths.values() for place, node in enumerate(path)}
        column = {node: number for number, node in enumerate(position)}
        columns = {key: np.array([column[node] for node in path]) for key, path in paths.items()}
        seen = np.zeros((len(due), len(position)), bool)
        for row, (node, path) in enumerate(due.items()):
            seen[row, columns[id(path)][: position[node] + 1]] = True
        tokens, slots, places = self._tensor([(node.token, node.slot, position[node]) for node in due]).T
        masks = self._masks(seen, places[:, None] - self._tensor(list(position.values())))
        self._cache.written, self._cache.visible = slots, self._tensor([node.slot for node in position])
        row_of = {node: row for row, node in enumerate(due)}
        output = self._model(
            input_ids=tokens[None],
            position_ids=places[None],
            attention_mask=masks,
            cache=self._cache,
            logits_to_keep=self._tensor([row_of[node] for node in ends]),
            **_OUTPUTS,
        )
        self._states[slots] = _bands(output)
        return dict(zip(ends, output.logits[0], strict=True))

    def _masks(self, seen: Any, distances: Any) -> Any:
        """Return what is added to the attention scores: one mask, or one for each kind of layer."""
        model, masks = self._model, {}
        for kind in loading.attention_kinds(model.config):
            hidden = ~torch.from_numpy(seen).to(model.device)
            if kind == "sliding_attention":
                hidden |= distances >= self._text.sliding_window
            masks[kind] = hidden[None, None].to(model.dtype) * torch.finfo(model.dtype).min
        return masks if len(masks) > 1 else masks.popitem()[1]

    def _tensor(self, numbers: Sequence[Any]) -> Any:
        return torch.tensor(numbers, dtype=torch.long, device=self._model.device)


class _SlotCache(transformers.Cache):  # type: ignore[misc]
    """Keeps each token's keys and values in its slot. A sliding window drops none, as they are shared."""

    written: Any
    visible: Any

    def __init__(self, capacity: int) -> None:
        super().__init__(layers=[])
        self._capacity = capacity
        self._stores: dict[int, list[Any]] = {}

    def update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> tuple[Any, ...]:
        if layer not in self._stores:
            self._stores[layer] = [
                new.new_empty(*new.shape[:2], self._capacity, new.shape[3]) for new in (keys, values)
            ]
        pairs = zip(self._stores[layer], (keys, values), strict=True)
        return tuple(
            store.index_copy_(2, self.written, new).index_select(2, self.visible) for store, new in pairs
        )


class _InTurn:
    """Reads one query at a time, from a copy of the model's own cache. Recurrent layers have no mask."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._saved: dict[Tokens, Any] = {}

    def step(self, queries: Sequence[Query]) -> list[Outcome]:
        query, tokens = queries[0], queries[0].tokens
        first = query.start if isinstance(query, States) else len(tokens) - 1
        shared = {key: _count_shared(tokens[:first], key) for key in self._saved}
        done = max((count for key, count in shared.items() if count == len(key)), default=0)
        # Such a cache cannot be cut back, so it is also saved where this sequence leaves an earlier one.
        fork = max(shared.values(), default=0)
        if fork > done:
            self._read(tokens[:fork], done)
        output = self._read(tokens, fork)
        found = _bands(output)[first - fork :] if isinstance(query, States) else output.logits[0, -1]
        return [Outcome(len(tokens) - done, _answer(query, found)), *(Outcome() for _ in queries[1:])]

    def clear(self) -> None:
        self._saved.clear()

    def _read(self, tokens: Tokens, done: int) -> Any:
        """Go on from the cache of the first `done` tokens, and save the cache of all of them."""
        cache = self._saved.pop(tokens[:done], None)
        new = torch.tensor([tokens[done:]], device=self._model.device)
        output = self._model(input_ids=new, cache=copy.deepcopy(cache), logits_to_keep=1, **_OUTPUTS)
        recent = self._saved | {tokens[:done]: cache, tokens: output.cache}
        self._saved = dict(list(recent.items())[-_SAVED_CACHES:])
        return output


def _count_shared(left: Tokens, right: Tokens) -> int:
    pairs = list(zip(left, right, strict=False))
    return next((place for place, (one, other) in enumerate(pairs) if one != other), len(pairs))


def _bands(output: Any) -> Any:
    """Return each token's normalised state, averaged over each band of layers, side by side."""
    states, bands = output.hidden_states, []
    for band in BANDS:
        low, high = (round((len(states) - 1) * share) for share in band)
        # Where a layer has several streams, as in Gemma 3n, the first is the main one.
        layers = torch.stack([state.flatten(end_dim=-3)[0] for state in states[low : high + 1]]).float()
        bands.append(torch.nn.functional.rms_norm(layers, layers.shape[-1:], eps=1e-6).mean(dim=0))
    return torch.cat(bands, dim=1)


def _answer(query: Query, found: Any) -> Any:
    """Answer a query from the states of its own tokens, or from the logits after its last."""
    if found.isnan().any():
        raise ModelError("The model computed values that are not numbers.", "Try it with MENTEE_DEVICE=cpu.")
    if isinstance(query, States):
        return torch.stack([found[-1], found.mean(dim=0)]).cpu().numpy()
    if isinstance(query, Logits):
        return found[list(query.candidates)].float().cpu().numpy()
    return int(found.argmax())
