"""`no_llm` with the default embedder, beside its multilingual and its English encoders alone.

On xSID's intents in five languages, taught in each and taught in English, and on four English sets. Each
figure is the mean over some draws of lessons. No language model is called.
"""

import argparse
import random
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from classifier import banking, emotion, five_of_each, trec

from mentee import Example, Learner
from mentee.models.embedders import local
from mentee.models.embedders.catalogue import ENGLISH_EMBEDDER
from mentee.task import DEFAULT_EMBEDDER

LANGUAGES = {"ar": "Arabic", "de": "German", "it": "Italian", "tr": "Turkish", "zh": "Chinese"}
EMBEDDERS = [DEFAULT_EMBEDDER, "local:multilingual", ENGLISH_EMBEDDER]
ENGLISH_ROWS, ENGLISH_LESSONS = 500, 40


class RememberingEncoder(local.Encoder):
    """Embeds each text once, however many draws and embedders read it."""

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.known = {}

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        new = [text for text in texts if text not in self.known]
        self.known |= zip(new, super().embed(new), strict=True)
        return np.stack([self.known[text] for text in texts])


def share_encoders() -> None:
    shared = {}
    local.Encoder = lambda info, progress: shared.setdefault(repr(info), RememberingEncoder(info, progress))


def xsid(data: Path, language: str, side: str) -> list[Example]:
    """Each block's text and intent, which its comment lines give. The German file has the English texts."""
    path, name = ("de", "text-en") if language == "en" else (language, "text")
    examples = []
    for block in (data / "xsid" / f"{path}.{side}.conll").read_text(encoding="utf-8").strip().split("\n\n"):
        comments = [line.removeprefix("# ") for line in block.splitlines() if line.startswith("# ")]
        fields = dict(comment.split(" = ", 1) for comment in comments if " = " in comment)
        examples.append(Example(fields[name], fields["intent"]))
    return examples


def forty(examples: list[Example], chance: random.Random) -> list[Example]:
    return chance.sample(examples, ENGLISH_LESSONS)


def accuracies(embedder: str, pool: list[Example], tests: list[list[Example]], draws: int, draw=five_of_each):
    """The percentage of each test's rows that `no_llm` labels rightly. No test row is a lesson."""
    scored = {example.lesson_id for test in tests for example in test}
    pool, right = [example for example in pool if example.lesson_id not in scored], [[] for _ in tests]
    for seed in range(draws):
        with (
            tempfile.TemporaryDirectory() as scratch,
            Learner(Path(scratch) / "scratch.mentee", embedder=embedder, progress=False) as learner,
        ):
            learner.learn(draw(pool, random.Random(seed)), max_critiques=0)
            for test, own in zip(tests, right, strict=True):
                answers = learner.predict_many(test, strategy="no_llm")
                own += [answer.label == example.label for answer, example in zip(answers, test, strict=True)]
    return [100 * statistics.mean(own) for own in right]


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{one:.1f}" if isinstance(one, float) else str(one) for one in cells),
        "|",
        flush=True,
    )


def languages(data: Path, draws: int) -> None:
    tests = {language: xsid(data, language, "test") for language in LANGUAGES}
    print_row("Taught in", "Embedder", *LANGUAGES.values(), "Mean")
    for embedder in EMBEDDERS:
        own = [accuracies(embedder, xsid(data, one, "valid"), [tests[one]], draws)[0] for one in LANGUAGES]
        print_row("that language", f"`{embedder}`", *own, statistics.mean(own))
    for embedder in EMBEDDERS:
        across = accuracies(embedder, xsid(data, "en", "valid"), list(tests.values()), draws)
        print_row("English", f"`{embedder}`", *across, statistics.mean(across))


def english(data: Path, draws: int) -> None:
    sets = {
        "xSID": (xsid(data, "en", "valid"), xsid(data, "en", "test"), five_of_each),
        "Banking77": (banking(data, "train"), banking(data, "test"), five_of_each),
        "TREC": (trec(data, "train_5500.label"), trec(data, "TREC_10.label"), forty),
        "Emotion": (emotion(data, "train"), emotion(data, "test"), forty),
    }
    print_row("Embedder", *sets, "Mean")
    for embedder in EMBEDDERS:
        scores = [
            accuracies(embedder, pool, [random.Random(0).sample(test, ENGLISH_ROWS)], draws, draw)[0]
            for pool, test, draw in sets.values()
        ]
        print_row(f"`{embedder}`", *scores, statistics.mean(scores))


def main() -> None:
    parts = {part.__name__: part for part in (languages, english)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    share_encoders()
    for name in arguments.only:
        parts[name](arguments.data, arguments.draws)


if __name__ == "__main__":
    main()
