"""Runs one rival on job.json, in the rivals' environment, with its own defaults. `rivals.py` starts it."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal

os.environ |= {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "DSPY_CACHEDIR": "dspy",
}

ENCODER = "sentence-transformers/all-mpnet-base-v2"
# As many as the embedded model works on at once.
THREADS = 8

Predict = Callable[[list[str]], list[str | None]]
Learn = Callable[[], Predict]


def setfit(job: dict) -> Learn:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(ENCODER)
    texts, labels = map(list, zip(*job["train"], strict=True))

    def learn() -> Predict:
        arguments = TrainingArguments(report_to="none", save_strategy="no", show_progress_bar=False)
        Trainer(
            model=model, args=arguments, train_dataset=Dataset.from_dict({"text": texts, "label": labels})
        ).train()
        return lambda rows: [str(label) for label in model.predict(rows)]

    return learn


def with_dspy(job: dict, compile_program: Callable) -> Learn:
    import dspy

    dspy.configure(
        lm=dspy.LM(
            "openai/m", model_type="chat", api_base=job["url"], api_key="none", cache=False, timeout=3600
        )
    )
    labels = tuple(dict.fromkeys(label for _, label in job["train"]))
    fields = {"text": (str, dspy.InputField()), "label": (Literal[labels], dspy.OutputField())}
    signature = dspy.Signature(fields, job["instruction"])
    train = [dspy.Example(text=text, label=label).with_inputs("text") for text, label in job["train"]]

    def learn() -> Predict:
        program = compile_program(dspy.Predict(signature), train)

        def predict(texts: list[str]) -> list[str | None]:
            rows = [dspy.Example(text=text).with_inputs("text") for text in texts]
            answers = program.batch(rows, num_threads=THREADS, max_errors=len(rows), timeout=0)
            return [answer and answer.label for answer in answers]

        return predict

    return learn


def knn_few_shot(job: dict) -> Learn:
    """Five labelled neighbours and one call a row. Bootstrapping them too would take up to six."""
    import dspy
    from sentence_transformers import SentenceTransformer

    embedder = dspy.Embedder(SentenceTransformer(ENCODER).encode, caching=False)

    def compile_program(program: object, train: list) -> object:
        return dspy.KNNFewShot(5, train, embedder, max_bootstrapped_demos=0, max_labeled_demos=5).compile(
            program
        )

    return with_dspy(job, compile_program)


def bootstrap_few_shot(job: dict) -> Learn:
    import dspy

    optimiser = dspy.BootstrapFewShot(lambda example, answer, trace=None: example.label == answer.label)
    return with_dspy(job, lambda program, train: optimiser.compile(program, trainset=train))


def main(system: str) -> None:
    job = json.loads(Path("job.json").read_text())
    learn = {rival.__name__: rival for rival in (setfit, knn_few_shot, bootstrap_few_shot)}[system](job)
    Path("result.json").write_text(json.dumps(learn()(job["texts"])))


if __name__ == "__main__":
    main(sys.argv[1])
