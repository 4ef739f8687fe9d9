"""mentee and DSPy on the same rows and the same ready-made vectors. Each runs in a process of its own.

Only predicting is timed: imports, set-up and one warm-up row come before the clock starts.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

CONCURRENCY = 128


class Workload:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lessons = [row for row in read_lines(folder / "lessons.jsonl") if row["kind"] == "lesson"]
        self.texts = [row["text"] for row in read_lines(folder / "rows.jsonl")]
        everything = [lesson["input"] for lesson in self.lessons] + self.texts
        vectors = np.random.default_rng(0).standard_normal((len(everything), 384), np.float32)
        self._vectors = dict(
            zip(everything, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True)
        )

    def embed(self, texts: list[str]) -> np.ndarray:
        return np.array([self._vectors[text.removeprefix("text: ")] for text in texts])


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def with_mentee(work: Workload) -> Callable[[list[str]], list[str]]:
    from mentee import Learner

    learner = Learner(
        work.folder / "ready-made.mentee",
        model="openai:m",
        embedder=work.embed,
        concurrency=CONCURRENCY,
        progress=False,
    )
    learner.memory.import_records(
        [{"kind": "task", "settings": {"embedder": "function:embed"}}, *work.lessons]
    )
    return lambda texts: [answer.label for answer in learner.predict_many(texts, strategy="EP_CRIT")]


def with_dspy(work: Workload) -> Callable[[list[str]], list[str]]:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["DSPY_CACHEDIR"] = str(work.folder / "dspy")
    import dspy

    dspy.configure(
        lm=dspy.LM(
            "openai/m", model_type="chat", api_base=os.environ["OPENAI_BASE_URL"], api_key="none", cache=False
        )
    )
    lessons = [
        dspy.Example(text=one["input"], label=one["label"]).with_inputs("text") for one in work.lessons
    ]
    embedder = dspy.Embedder(work.embed, caching=False)
    few_shot = dspy.KNNFewShot(
        k=5, trainset=lessons, vectorizer=embedder, max_bootstrapped_demos=0, max_labeled_demos=5
    )
    program = few_shot.compile(dspy.Predict("text -> label"))

    def predict(texts: list[str]) -> list[str]:
        rows = [dspy.Example(text=text).with_inputs("text") for text in texts]
        return [
            answer.label for answer in program.batch(rows, num_threads=CONCURRENCY, disable_progress_bar=True)
        ]

    return predict


def main(name: str, folder: str) -> None:
    work = Workload(Path(folder))
    predict = {"mentee": with_mentee, "dspy": with_dspy}[name](work)
    predict([work.lessons[0]["input"]])
    began, cpu_before = time.perf_counter(), time.process_time()
    labels = predict(work.texts)
    timing = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu_before}
    (work.folder / f"{name}.json").write_text(json.dumps(timing | {"answered": sum(map(bool, labels))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
