"""One run of `auto` for each kind of task, on the defaults, compared with its file in `recorded/auto/`.

The rows are drawn from model-written word lists, and the model and the embedder are scripted. So the figures
show that the mathematics has not changed, and say nothing of accuracy on real data.
"""

import json
import random
import re
from functools import cache

import numpy as np
import pytest
from recordings import assert_recorded

from mentee import Example, Learner

TOPICS = {
    "billing": "invoice refund charge payment receipt price overcharged discount",
    "shipping": "parcel courier delivery box tracking depot postage driver",
    "bug": "crash login screen freeze error button spinner blank",
    "fraud": "stolen scam thief phishing stranger hacked forged impostor",
}
MOODS = {1: "awful furious worst", 2: "poor slow meh", 3: "fair okay plain", 4: "good nice quick"}
MOODS[5] = "superb perfect best"
FILLER = "please help today again thanks hello urgent soon order account week morning"
TOWNS = ["Bergen", "Porto", "Ghent", "Turku", "Split", "Graz", "Cork", "Lyon", "Brno", "Bari"]
GROUP_OF = {word: name for name, words in (TOPICS | MOODS).items() for word in [str(name), *words.split()]}
ASKED = 16
TOLERANCE = 0.005


@cache
def direction(name):
    rng = random.Random(f"direction of {name}")
    return np.array([rng.random() - 0.5 for _ in range(48)])


def embed(texts):
    """Words of one topic lie near each other, so the embedding knows something that the wording does not."""
    words = [re.findall(r"\w+", text.lower()) for text in texts]
    return np.array(
        [sum(direction(word) + 0.5 * direction(GROUP_OF.get(word, word)) for word in row) for row in words]
    )


def phrase(rng, groups, name, words=4, noise=0.5):
    """Words of one group, with a share of them from any group."""
    sources = [rng.choice(list(groups)) if rng.random() < noise else name for _ in range(words)]
    return " ".join(
        [*(rng.choice(groups[source].split()) for source in sources), *rng.sample(FILLER.split(), 2)]
    )


def ticket(rng):
    topic = rng.choice(list(TOPICS))
    return Example(phrase(rng, TOPICS, topic), topic)


def coded_ticket(rng):
    """Its label is the name of another topic, so the names mislead."""
    row, names = ticket(rng), list(TOPICS)
    return Example(row.input, names[names.index(row.label) - 1])


def question(rng):
    topics = rng.sample(list(TOPICS), rng.choice([2, 3, 4]))
    options, right = [rng.choice(TOPICS[topic].split()) for topic in topics], rng.randrange(len(topics))
    return Example(phrase(rng, TOPICS, topics[right]), options[right], options)


def review(rng):
    stars = rng.choice(list(MOODS))
    return Example(phrase(rng, MOODS, stars), stars)


def tagged_ticket(rng):
    tags = sorted(rng.sample(list(TOPICS), rng.choice([1, 1, 2])))
    return Example(" ".join(phrase(rng, TOPICS, tag, words=3, noise=0.2) for tag in tags), tags)


def closed_record(rng):
    row, is_angry = ticket(rng), rng.random() < 0.4
    mood = phrase(rng, MOODS, 1 if is_angry else 4, words=2, noise=0.2)
    return Example(f"{row.input} {mood}", {"team": row.label, "angry": is_angry})


def open_record(rng):
    row, street = ticket(rng), f"{rng.choice(TOWNS)} Road {rng.randrange(10, 99)}"
    return Example(f"{row.input} at {street}", {"team": row.label, "street": street})


def summary(rng):
    row = ticket(rng)
    return Example(row.input, f"A {row.label} matter about the {row.input.split()[0]}.")


def claim(rng):
    row, amount = ticket(rng), rng.randrange(10, 1000)
    fields = {"note": row.input, "amount": f"${amount}", "sent": f"2031-05-{rng.randrange(10, 29)}"}
    return Example(fields, "review" if amount > 600 or row.label == "fraud" else "pay")


def long_ticket(rng):
    topic = rng.choice(list(TOPICS))
    sentences = [" ".join(rng.sample(FILLER.split(), 8)) for _ in range(45)]
    sentences.insert(rng.randrange(45), phrase(rng, TOPICS, topic, words=5, noise=0.1))
    return Example(". ".join(sentences), f"desk {list(TOPICS).index(topic)}")


def draw(make, count, seed):
    rng = random.Random(seed)
    return [make(rng) for _ in range(count)]


def text_of(row):
    return row.input if isinstance(row.input, str) else row.input["note"]


class FallibleModel:
    """Knows each row's label, and errs on a fixed share of them, a smaller one when it is shown lessons."""

    def __init__(self, rows):
        self.rows = rows

    def __call__(self, messages):
        last = messages[-1]["content"]
        if '{"rules"' in last:
            return json.dumps({"rules": ["Go by the words that name a topic."]})
        if '"global_reason"' in last:
            label = re.search(r"correct answer is (.*?)\.\s+Take that", last)[1]
            reasons = {"local_reason": "Its words say so.", "global_reason": "Go by the topic."}
            return json.dumps({"correct_answer": label} | reasons)
        row = next(row for row in self.rows if text_of(row) in last)
        rng = random.Random(text_of(row))
        if rng.random() > (0.15 if len(messages) > 2 else 0.4):
            return json.dumps({"answer": row.label})
        return json.dumps({"answer": rng.choice(row.options or [other.label for other in self.rows])})


def figures(answer):
    fields = {name: field.confidence for name, field in (answer.fields or {}).items()}
    named = [("confidence", answer.confidence), *sorted((answer.probabilities or fields).items())]
    return "  ".join(f"{name} {value:.3f}" for name, value in named if value is not None)


def described(row, answer, alone):
    who = "model" if answer.reply else "probe" if answer.usage.calls else "classifier"
    lines = [
        f"{str(row.input)[:100]}" + (f"  {list(row.options)}" if row.options else ""),
        f"truth {json.dumps(row.label)}, {answer.status} {json.dumps(answer.label)} by the {who}",
        figures(answer),
        f"no_llm: {figures(alone)}" if alone and who != "classifier" else "",
    ]
    return "\n    ".join(filter(None, lines)) + "\n"


def suspected(suspect):
    """A suspect's confidence is its score from a fit without it."""
    likely = f"{json.dumps(suspect.likely_label)} {suspect.confidence:.3f}"
    return f"suspect: {str(suspect.lesson.input)[:100]}\n    likely {likely}\n"


UNLABELLED = {"unlabelled": [row.input for row in draw(ticket, 300, seed=3)]}
RUNS = {
    "labels": (ticket, 60, {}),
    "few_lessons": (ticket, 10, {}),
    "many_lessons": (ticket, 520, {}),
    "misleading_names": (coded_ticket, 40, {}),
    "unlabelled": (ticket, 40, UNLABELLED),
    "unlabelled_without_names": (coded_ticket, 40, UNLABELLED),
    "options": (question, 150, {}),
    "scale": (review, 60, {"kind": "scale"}),
    "tags": (tagged_ticket, 60, {"kind": "tags"}),
    "closed_record": (closed_record, 60, {"kind": "record"}),
    "open_record": (open_record, 40, {"kind": "record"}),
    "text": (summary, 20, {"kind": "text"}),
    "columns": (claim, 120, {}),
    "long_inputs": (long_ticket, 80, {}),
}


@pytest.mark.parametrize("name", RUNS)
def test_auto_answers_as_recorded(name):
    make, lessons, options = RUNS[name]
    taught, asked = draw(make, lessons, seed=1), draw(make, ASKED, seed=2)
    model, inputs = FallibleModel(taught + asked), [Example(row.input, options=row.options) for row in asked]
    with Learner("memory.mentee", model=model, embedder=embed, progress=False) as learner:
        assert not learner.learn(taught, **options).problems
        answers = list(learner.predict_many(inputs))
        alone = [None] * ASKED if name == "text" else list(learner.predict_many(inputs, strategy="no_llm"))
        suspects = [] if options.get("kind") in ("record", "text") else learner.suspects(limit=3)
    lines = [*map(described, asked, answers, alone), *map(suspected, suspects)]
    assert_recorded(f"auto/{name}.txt", "".join(lines), TOLERANCE)


def test_the_probe_answers_as_recorded():
    """The tolerance is wide, since processors differ in how they round the model's 8-bit products."""
    taught, asked = draw(coded_ticket, 24, seed=1), draw(coded_ticket, 8, seed=2)
    with Learner("memory.mentee", model=FallibleModel(taught), embedder=embed, progress=False) as learner:
        assert not learner.learn(taught, probe="local:smollm2-135m").problems
        answers = list(learner.predict_many([row.input for row in asked], strategy="probe"))
    lines = [f"{answer.input}\n    {figures(answer)}\n" for answer in answers]
    assert_recorded("auto/probe.txt", "".join(lines), tolerance=0.03)
