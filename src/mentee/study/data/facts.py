"""The three datasets whose answers are facts: ranking, citations and medical questions."""

import json
import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from mentee.example import Example
from mentee.study.data import raw
from mentee.study.data.split import Split, require, with_even_positions

SPLIT_SIZE = 250


def ranking(files: Sequence[Path], rng: random.Random) -> list[Split]:
    rows = {frozenset(row["items"]): (line, row) for line, row in enumerate(raw.json_lines(files[0]), 1)}
    questions = []
    for line, row in rows.values():
        if orderings := _orderings(row["label"], rng):
            fields = {
                "Items": "; ".join(rng.sample(row["items"], len(row["items"]))),
                "Conditions": " ".join(f"{condition.rstrip('.')}." for condition in row["conditions"]),
            }
            questions.append(Example(fields, orderings[0], orderings, id=line))
    require(len(questions), 2 * SPLIT_SIZE, "questions")
    chosen = rng.sample(questions, 2 * SPLIT_SIZE)
    instruction = "Which ordering of the items follows the conditions? A higher priority overrides a lower."
    sides = (with_even_positions(side, rng) for side in (chosen[:SPLIT_SIZE], chosen[SPLIT_SIZE:]))
    return [Split("multi_condition_ranking_multichoice", "ranking", instruction, *sides)]


def _orderings(right: Sequence[str], rng: random.Random) -> list[str]:
    """Return the right ordering, then it with one pair swapped, with another, and with both.

    Each of the four is as far from the others as the right one is, so their form gives nothing away. Items of
    one length are never swapped: the conditions may leave their order open.
    """
    swaps = [
        (a, b, c, d)
        for a, b, c, d in permutations(range(len(right)), 4)
        if len(right[a]) != len(right[b]) and len(right[c]) != len(right[d])
    ]
    if not swaps:
        return []
    a, b, c, d = rng.choice(swaps)
    moves: tuple[dict[int, int], ...] = ({}, {a: b, b: a}, {c: d, d: c}, {a: b, b: a, c: d, d: c})
    return [" > ".join(right[move.get(i, i)] for i in range(len(right))) for move in moves]


def nfcorpus(files: Sequence[Path], rng: random.Random) -> list[Split]:
    papers = {row["_id"]: row["title"].strip() for row in raw.json_lines(files[0])}
    articles = {row["_id"]: row["text"].strip() for row in raw.json_lines(files[1])}
    links: dict[str, dict[str, str]] = defaultdict(dict)
    for path in files[2:]:
        for article, paper, level in raw.columns(path, ["queryid"], ["corpusid"], ["score"]):
            levels = links[articles[article]]
            levels[papers[paper]] = max(level, levels.get(papers[paper], ""))
    questions = _citation_questions(links, rng)
    require(len(questions), 2 * SPLIT_SIZE, "questions")
    by_article = defaultdict(list)
    questions.sort(key=lambda example: len(f"{example.input}{example.options}"))
    for question in questions[: 2 * SPLIT_SIZE]:
        by_article[question.input].append(question)
    sides: tuple[list[Example], list[Example]] = ([], [])
    for group in sorted(rng.sample(list(by_article.values()), len(by_article)), key=len, reverse=True):
        min(sides, key=len).extend(group)
    instruction = "The input is the title of an article on nutrition. Which paper does it cite directly?"
    placed = (with_even_positions(side, rng) for side in sides)
    return [Split("nfcorpus_short_questions", "nfcorpus", instruction, *placed)]


def _citation_questions(links: dict[str, dict[str, str]], rng: random.Random) -> list[Example]:
    """Pair each cited paper with one that the article links to only distantly. No paper is used twice."""
    cited = [(article, paper) for article in links for paper, level in links[article].items() if level == "2"]
    rng.shuffle(cited)
    used = {""}
    questions = []
    for article, paper in cited:
        distant = [other for other, level in links[article].items() if level == "1" and other not in used]
        if distant and paper not in used:
            options = (paper, rng.choice(distant))
            used.update(options)
            questions.append(Example(article, paper, options))
    return questions


def pubmed(files: Sequence[Path], rng: random.Random) -> list[Split]:
    entries = json.loads(files[0].read_text(encoding="utf-8-sig"))
    questions = {
        entry["QUESTION"].casefold(): Example(entry["QUESTION"], entry["final_decision"], id=id)
        for id, entry in entries.items()
    }
    train: list[Example] = []
    test: list[Example] = []
    for label in ("yes", "no"):
        pool = [question for question in questions.values() if question.label == label]
        require(len(pool), SPLIT_SIZE, f"questions answered {label}")
        chosen = rng.sample(pool, SPLIT_SIZE)
        train += chosen[::2]
        test += chosen[1::2]
    instruction = "Did the medical study that asked this question find that the answer is yes, or no?"
    return [
        Split("pubmed", "pubmed", instruction, rng.sample(train, SPLIT_SIZE), rng.sample(test, SPLIT_SIZE))
    ]
