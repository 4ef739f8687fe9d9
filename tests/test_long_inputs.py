"""Long inputs, and inputs with numbers, dates and categories."""

import csv
import random
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pytest
from helpers import text_of
from tickets import tickets

from mentee import Example
from mentee.models.embedders.local import LocalEmbedder
from mentee.models.request import estimate_tokens

_SUBJECTS = ["The company", "Each party", "The recipient", "Our counsel", "The board", "Any successor"]
_VERBS = ["shall retain", "may disclose", "must not alter", "will review", "has approved"]
_OBJECTS = [
    "these terms",
    "the attached schedule",
    "all prior notices",
    "such confidential matter",
    "this policy",
]


def buried(example, length, rng):
    sentences = []
    while sum(map(len, sentences)) < length:
        sentences.append(f"{rng.choice(_SUBJECTS)} {rng.choice(_VERBS)} {rng.choice(_OBJECTS)}.")
    sentences.insert(rng.randrange(len(sentences) // 2, len(sentences) + 1), f"{example.input}.")
    return replace(example, input=" ".join(sentences))


def accuracy(learner, rows):
    return learner.evaluate(rows, strategies=["no_llm"]).strategies["no_llm"].accuracy


def test_a_request_after_pages_of_boilerplate_decides(open_learner):
    rng = random.Random(0)
    rows = [buried(ticket, 3000, rng) for ticket in tickets(60)]
    learner = open_learner(embedder="local:minilm")
    learner.learn(rows[:40], max_critiques=0)
    assert accuracy(learner, rows[40:]) >= 0.9
    assert accuracy(open_learner(embedder="local:minilm"), rows[40:]) >= 0.9  # From the stored fit.


@pytest.mark.parametrize("is_in_the_rest", [False, True])
def test_the_rest_of_a_long_input_is_embedded_only_if_the_lessons_gain(
    open_learner, monkeypatch, is_in_the_rest
):
    embedded, embed, rng = [], LocalEmbedder.embed, random.Random(0)

    async def counted(embedder, texts):
        embedded.extend(texts)
        return await embed(embedder, texts)

    def long(label, word):
        filler = [
            " ".join(
                f"{rng.choice(_SUBJECTS)} {rng.choice(_VERBS)} item {rng.randrange(999)}."
                for _ in range(size)
            )
            for size in (40, 1)
        ]
        telling = f"It is all about the {word}, the {word}. Every {word} counts. Mind this {word}!"
        parts = [filler[0], telling] if is_in_the_rest else [telling, filler[0]]
        return Example(" ".join([*parts, filler[1]]), label)

    words = {
        "fruit": "apple pear plum cherry mango peach melon grape lemon banana apricot papaya",
        "animal": "horse tiger otter zebra rabbit camel badger wolf donkey leopard moose bison",
    }
    rows = [long(label, own.split()[at]) for at in range(12) for label, own in words.items()]
    monkeypatch.setattr(LocalEmbedder, "embed", counted)
    learner = open_learner(embedder="local:minilm")
    learner.learn(rows[:20], max_critiques=0)
    embedded.clear()
    answers = list(learner.predict_many([row.input for row in rows[20:]], strategy="no_llm"))
    assert [answer.label for answer in answers] == [row.label for row in rows[20:]]
    assert (len(embedded) > 4, "opening" in (answers[0].notice or "")) == (is_in_the_rest, not is_in_the_rest)
    embedded.clear()
    learner.task.forget(rows[0].lesson_id)
    learner.predict("A plum.", strategy="no_llm")
    assert max(map(len, embedded)) < 100  # The lessons' rests are kept.


def test_a_prompt_holds_the_telling_excerpts_and_says_so(open_learner):
    rng, plain = random.Random(0), tickets(7)
    rows = [buried(ticket, 10_000, rng) for ticket in plain]
    rows = [
        replace(
            row, input=f"{row.input} " + " ".join(f"Clause {i} of these terms applies." for i in range(250))
        )
        for row in rows
    ]
    learner = open_learner()
    learner.learn(rows[:6])
    said = learner.predict(rows[6].input, strategy="EP_LABEL")
    prompt = text_of(said.prompt)
    assert (len(said.lessons), estimate_tokens(prompt) <= 3000, "excerpts" in said.notice) == (5, True, True)
    assert plain[6].input in said.prompt[-1]["content"]
    assert sum(ticket.input in prompt for ticket in plain[:6]) >= 5
    Path("guide.toml").write_text("input_tokens = 20000\n")
    learner.learn(guide="guide.toml")
    assert rows[6].input in learner.predict(rows[6].input, strategy="zero_shot").prompt[-1]["content"]


def test_documents_are_labelled_from_a_folder_or_by_name(mentee):
    Path("docs/inner").mkdir(parents=True)
    with Path("train.csv").open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["file", "label"])
        for i, ticket in enumerate(tickets(18)):
            Path(f"docs/inner/{i:02}.html").write_text(f"<h1>Letter</h1><p>{ticket.input}</p>")
            writer.writerow([f"docs/inner/{i:02}.html", ticket.label])
    Path("docs/new.md").write_text("# Letter\n\nMy parcel never arrived")
    Path("docs/photo.png").write_bytes(b"\x89PNG")
    flags = ["--embedder", "local:minilm", "--max-critiques", "0"]
    mentee("learn", "train.csv", "--input", "file", "--files", *flags)
    assert tickets(1)[0].input in mentee("memory", "list").out
    assert ".png" in mentee("predict", "docs", "--strategy", "no_llm", "--output", "out.csv").err
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = {row["file"]: row["prediction"] for row in csv.DictReader(stream)}
    assert (len(rows), rows["new.md"]) == (19, "shipping")
    Path("new.csv").write_text("file\ndocs/new.md\n")
    assert mentee("predict", "new.csv", "--strategy", "no_llm", "--json").rows[0]["label"] == "shipping"
    Path("bad.csv").write_text("file\nmissing.md\n")
    assert "missing.md" in mentee("predict", "bad.csv", "--strategy", "no_llm", code=2).err


def claims(count, seed):
    rng, limits = random.Random(seed), {"basic": 500, "plus": 2000, "premium": 5000}
    notes = [ticket.input for ticket in tickets(100)]
    for _ in range(count):
        amount, tier = round(10 ** rng.uniform(1, 4.3), 2), rng.choice(list(limits))
        written = f"{amount:,.2f} €".translate(str.maketrans(",.", ".,"))
        label = "review" if amount > limits[tier] else "approve"
        if rng.random() < 0.05:
            written, label = rng.choice(["", "n/a"]), "review"
        yield Example({"note": rng.choice(notes), "amount": written, "tier": tier}, label)


def test_a_rule_on_an_amount_and_a_tier_is_learned_without_a_model(open_learner, model):
    learner = open_learner()
    learner.learn(list(claims(300, 0)), max_critiques=0)
    assert accuracy(open_learner(), list(claims(300, 1))) >= 0.97
    assert ("numbers, dates and categories" in learner.task.summary().auto[0], model.prompts) == (True, [])
    inputs = [{"note": "Hello", "amount": amount, "tier": "gold"} for amount in ("a lot", "12")]
    failed, answered = learner.predict_many(inputs, strategy="no_llm")
    assert (failed.status, answered.status) == ("failed", "answered")
    assert "'amount' takes a number, written like 1.234,5, not 'a lot'" in failed.error


def test_the_weekday_of_a_date_is_a_feature(learner):
    days = [date(2031, 1, 1) + timedelta(i) for i in random.Random(0).sample(range(700), 160)]
    rows = [
        Example({"day": f"{day:%d/%m/%Y}", "text": "x"}, "closed" if day.weekday() > 4 else "open")
        for day in days
    ]
    learner.learn(rows[:120], max_critiques=0)
    assert accuracy(learner, rows[120:]) == 1


def test_a_column_that_says_nothing_gets_no_trees(learner):
    rng = random.Random(0)
    learner.learn(
        [replace(t, input={"text": t.input, "n": str(rng.random())}) for t in tickets(60)], max_critiques=0
    )
    assert "numbers" not in learner.task.summary().auto[0]
