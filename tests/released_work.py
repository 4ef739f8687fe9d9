"""Paid work as a release leaves it on disk. Run with a release's code, this writes tests/formats/N-work.zip.

    python tests/released_work.py tests/formats/2-work.zip [tests/formats/1-work.zip]

A scripted model stands in for every model, `local` included. With a second file, that one's task on `local`
is carried on, since only format 1 could begin such a task. The texts are model-written.
"""

import hashlib
import json
import os
import pickle
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

from batch_stand_in import BatchStandIn
from helpers import embed_words

from mentee import Example, Learner, MenteeClassifier
from mentee.cli import main

try:
    from mentee.models.registry import Resolver
except ImportError:
    from mentee.models.specs import Resolver  # Where format 1 had it.

WORDS = ["amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath"]
# The labels do not follow from the words, so the classifier errs, and rules are contrasted and tested.
ROWS = [Example(f"{WORDS[at % 8]} {WORDS[at // 8]} note", ["keep", "drop"][at % 3 % 2]) for at in range(24)]
QUESTIONS = ["a first question", "a second question"]
HOSTED = {"model": "openai:gpt-4o-mini", "embedder": embed_words, "progress": False}
PREDICT = "predict in --output out --task shards --strategy EP_LABEL --input text"
LEARN = "learn in --task shards --model openai:m --embedder openai:words --max-critiques 0"
STUDY = "study run --dataset tickets --experiment main"
HOSTED_STUDY = f"{STUDY} --name hosted --model openai:m --embedder openai:words"


def standing_in(model_spec, embedder_spec):
    """Patch the resolver, so that these specs, and no other local ones, give stand-ins."""

    def patched(resolve, wanted, replacement):
        def stand_in(self, spec, **how):
            if not (isinstance(spec, str) and spec.startswith("local")):
                return resolve(self, spec, **how)
            assert spec == wanted
            service = resolve(self, replacement)
            service.spec = spec
            return service

        return stand_in

    return mock.patch.multiple(
        Resolver,
        model=patched(Resolver.model, model_spec, "openai:local"),
        embedder=patched(Resolver.embedder, embedder_spec, embed_words),
    )


def command(line):
    code = 0
    with mock.patch.object(sys, "argv", ["mentee", *line.split()]):
        try:
            main()
        except SystemExit as ended:
            code = ended.code
    assert not code, line


def prompts_sent(received):
    """A short hash of each prompt that the provider has answered."""
    sent = (json.dumps(request.messages) for request in received if "messages" in request.body)
    return {hashlib.sha256(text.encode()).hexdigest()[:12] for text in sent}


def teach(learner):
    learner.learn(ROWS, instruction="Sort the note.", max_critiques=0, trials=0)
    learner.task.labels.describe("keep", "It is worth keeping.")
    learner.task.guidance.add("Read the first word.")
    assert not learner.learn(ROWS, max_critiques=8, trials=10).problems


def write_inputs():
    for path, rows in {
        "in/a": ROWS[:6],
        "in/b": ROWS[6:12],
        "tickets/train": ROWS[:6],
        "tickets/test": ROWS[6:9],
    }.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(f"{path}.csv").write_text("text,label\n" + "".join(f"{row.input},{row.label}\n" for row in rows))
    Path("prompts").mkdir()
    Path("prompts/question.jinja").write_text("Input: {{ input }}{{ options | join }}\n")
    Path("prompts/merge.jinja").write_text('Merge: {{ rules | join(" ") }}')


def do_work(is_first_format):
    for task, prompts in (("built_in", None), ("own_prompts", "prompts")):
        with Learner(task=task, prompts=prompts, **HOSTED) as learner:
            teach(learner)
    with Learner(task="batched", batch=True, **HOSTED) as learner:
        learner.learn(ROWS[:4])
    with Learner(task="built_in", batch=True, **HOSTED) as learner:
        list(learner.predict_many(QUESTIONS, strategy="EP+SEM_CRIT"))
    for line in (LEARN, PREDICT, HOSTED_STUDY):
        command(line)
    with standing_in("local", "local"):
        command(f"{STUDY} --name local")
        with Learner(task="local", progress=False) as learner:
            if is_first_format:
                teach(learner)
                estimator = MenteeClassifier(model="local", embedder="local", strategy="EP_LABEL")
                estimator.fit([row.input for row in ROWS], [row.label for row in ROWS])
                Path("estimator.pickle").write_bytes(pickle.dumps(estimator))
            else:
                assert not learner.learn(ROWS, max_critiques=8, trials=10).problems
                learner.task.snapshots.create("then")
            Path("export.jsonl").write_text(
                "".join(json.dumps(one) + "\n" for one in learner.memory.export())
            )


def carry_on(earlier):
    with zipfile.ZipFile(earlier) as archive:
        lines = archive.read("export.jsonl").splitlines()
    with Learner(progress=False) as learner:
        learner.memory.import_records(one for one in map(json.loads, lines) if one["task"] == "local")


if __name__ == "__main__":
    target, *earlier = (Path(name).resolve() for name in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder, BatchStandIn() as server:
        os.chdir(folder)
        os.environ |= {"OPENAI_BASE_URL": server.url, "MENTEE_CACHE": f"{folder}/cache"}
        write_inputs()
        for path in earlier:
            carry_on(path)
        do_work(is_first_format=not earlier)
        kept = {name: getattr(server, name) for name in ("url", "files", "batches", "lines")}
        Path("provider.json").write_text(
            json.dumps(kept | {"answered": sorted(prompts_sent(server.received))})
        )
        shutil.make_archive(str(target.with_suffix("")), "zip")
