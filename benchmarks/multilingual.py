"""`no_llm` on xSID's intents in five languages, with each of some embedders. No language model is called."""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

from classifier import five_of_each

from mentee import Example, Learner
from mentee.models.embedders.catalogue import MULTILINGUAL_EMBEDDER
from mentee.task import DEFAULT_EMBEDDER

LANGUAGES = {"ar": "Arabic", "de": "German", "it": "Italian", "tr": "Turkish", "zh": "Chinese"}


def read_conll(path: Path) -> list[Example]:
    """Return each block's text and intent, which its comment lines give."""
    examples = []
    for block in path.read_text(encoding="utf-8").strip().split("\n\n"):
        comments = [line.removeprefix("# ") for line in block.splitlines() if line.startswith("# ")]
        fields = dict(comment.split(" = ", 1) for comment in comments if " = " in comment)
        examples.append(Example(fields["text"], fields["intent"]))
    return examples


def split(data: Path, language: str, dev: bool) -> tuple[list[Example], list[Example]]:
    """Return the rows to learn from and the rows to score, with no text in both."""
    train = read_conll(data / "xsid" / f"{language}.valid.conll")
    if dev:
        train, scored = train[::2], train[1::2]
    else:
        scored = read_conll(data / "xsid" / f"{language}.test.conll")
    scored_ids = {example.lesson_id for example in scored}
    return [example for example in train if example.lesson_id not in scored_ids], scored


def accuracy(embedder: str, train: list[Example], scored: list[Example]) -> float:
    """Return the percentage of rows that `no_llm` labels rightly in a new task."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Learner(Path(scratch) / "xsid.mentee", embedder=embedder, progress=False) as learner,
    ):
        learner.learn(train, max_critiques=0)
        answers = learner.predict_many(scored, strategy="no_llm")
        pairs = zip(answers, scored, strict=True)
        return 100 * statistics.mean(answer.label == example.label for answer, example in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedders", nargs="+", default=[MULTILINGUAL_EMBEDDER, DEFAULT_EMBEDDER])
    parser.add_argument("--dev", action="store_true", help="score half of the training rows, for tuning")
    parser.add_argument("--all-examples", action="store_true", help="learn from all rows, not 5 a label")
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    print("| Embedder |", " | ".join(LANGUAGES.values()), "| Mean |")
    print("|---" * (len(LANGUAGES) + 2) + "|")
    for embedder in arguments.embedders:
        scores = []
        for language in LANGUAGES:
            train, scored = split(arguments.data, language, arguments.dev)
            if not arguments.all_examples:
                train = five_of_each(train, random.Random(0))
            scores.append(accuracy(embedder, train, scored))
        cells = [f"{score:.1f}" for score in [*scores, statistics.mean(scores)]]
        print(f"| `{embedder}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
