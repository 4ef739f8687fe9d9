"""The four preference datasets: for each of ten users, an item from their history against one that is not."""

import html
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mentee.example import Example
from mentee.study.data import raw
from mentee.study.data.split import Split, require, with_even_positions

USERS, SPLIT_SIZE = 10, 25

_USER = ("userid", "user")


def steam(files: Sequence[Path], rng: random.Random) -> list[Split]:
    game, action = ("gametitle", "gamename", "game"), ("behaviorname", "behavior", "behaviour", "action")
    rows = list(raw.columns(files[0], _USER, game, action))
    played = _histories((user, title) for user, title, behaviour in rows if behaviour == "play")
    return _splits("steam", "game", played, rng, owned=_histories(row[:2] for row in rows))


def book(files: Sequence[Path], rng: random.Random) -> list[Split]:
    rows = raw.columns(files[0], ["isbn"], ("booktitle", "title"), ("bookauthor", "author"))
    # Editions have their own ISBNs, and spell one author in several ways.
    names: dict[str, str] = {}
    titles = {isbn: names.setdefault(_key(title), f"{title}, by {author}") for isbn, title, author in rows}
    return _splits("book", "book", _rated(files[1], ["isbn"], titles), rng)


def anime(files: Sequence[Path], rng: random.Random) -> list[Split]:
    titles = {id: title for id, title in raw.columns(files[0], ["animeid"], ("name", "title"))}  # noqa: C416
    return _splits("anime", "anime", _rated(files[1], ["animeid"], titles), rng)


def movie(files: Sequence[Path], rng: random.Random) -> list[Split]:
    titles = {id: title for id, title in raw.columns(files[0], ["movieid"], ["title"])}  # noqa: C416
    return _splits("movie", "film", _rated(files[1], ["movieid"], titles), rng)


def _rated(path: Path, item: Sequence[str], titles: Mapping[str, str]) -> dict[str, set[str]]:
    return _histories((user, titles[id]) for user, id in raw.columns(path, _USER, item) if id in titles)


def _histories(pairs: Iterable[Sequence[str]]) -> dict[str, set[str]]:
    histories = defaultdict(set)
    for user, title in pairs:
        if title:
            histories[user].add(title)
    return histories


def _key(title: str) -> str:
    return " ".join(html.unescape(title).casefold().split())


def _splits(
    dataset: str,
    noun: str,
    histories: Mapping[str, set[str]],
    rng: random.Random,
    owned: Mapping[str, set[str]] | None = None,
) -> list[Split]:
    popularity = Counter(title for history in histories.values() for title in history)
    by_popularity = defaultdict(list)
    for title in sorted(popularity):
        by_popularity[popularity[title]].append(title)
    distractors = {title: group for group in by_popularity.values() for title in group}
    eligible = sorted(user for user, history in histories.items() if len(history) >= 2 * SPLIT_SIZE)
    splits: list[Split] = []
    for user in rng.sample(eligible, len(eligible)):
        pairs = _pairs(histories[user], (owned or histories)[user], distractors, rng)
        if len(pairs) == 2 * SPLIT_SIZE:
            question = f"Which {noun} does this user prefer?"
            examples = [Example(question, pair[0], pair, id=f"{user}-{i}") for i, pair in enumerate(pairs)]
            sides = (
                with_even_positions(side, rng) for side in (examples[:SPLIT_SIZE], examples[SPLIT_SIZE:])
            )
            splits.append(Split(f"{dataset}_sample_{len(splits) + 1}", dataset, None, *sides))
        if len(splits) == USERS:
            break
    require(len(splits), USERS, f"users with {2 * SPLIT_SIZE} items")
    return splits


def _pairs(
    history: set[str], known: set[str], distractors: Mapping[str, Sequence[str]], rng: random.Random
) -> list[tuple[str, str]]:
    """Pair items of a history with distractors that are in exactly as many histories. None is used twice."""
    taken = set(map(_key, known))
    pairs = []
    for title in rng.sample(sorted(history), len(history)):
        free = [distractor for distractor in distractors[title] if _key(distractor) not in taken]
        if free:
            distractor = rng.choice(free)
            taken.add(_key(distractor))
            pairs.append((html.unescape(title), html.unescape(distractor)))
        if len(pairs) == 2 * SPLIT_SIZE:
            break
    return rng.sample(pairs, len(pairs))
