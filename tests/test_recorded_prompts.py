"""The built-in prompts as a model receives them, compared with the files in `recorded/prompts/`."""

import json

import pytest
from agent_helpers import QUESTION, Troupe, role_of, step
from helpers import embed_words, numbered
from recordings import assert_recorded
from tickets import parities

from mentee import Agent, Example, Learner

EMBEDDED = "local:smollm2-135m"
STRATEGIES = ["zero_shot", "EP_LABEL", "EP_CRIT", "SEM_CRIT", "EP+SEM_CRIT"]
FIRST, SECOND, ASKED = "Charged twice in Bergen", "No parcel in Porto yet", "Charged too much in Ghent"
LABELS = {
    "labels": ("billing", "shipping"),
    "options": ("a refund", "a courier"),
    "scale": (1, 3),
    "tags": (["billing", "urgent"], ["shipping"]),
    "record": ({"town": "Bergen", "urgent": True}, {"town": "Porto", "urgent": False}),
    "text": ("Sorry, we will refund you.", "Sorry, it is on its way."),
}
REPLIES = {
    '"global_reason"': {"local_reason": "It names the trouble.", "global_reason": "Go by the trouble."},
    '{"rules"': {"rules": ["Look at what went wrong."]},
    '{"name"': {"name": "tickets", "description": "Requests for help."},
    '{"text"': {"text": "Read closely."},
}


class Recorder:
    """Keeps each prompt. It always gives the same answer, so one lesson's first answer is wrong."""

    def __init__(self, answer, lessons=()):
        self.answer, self.lessons, self.prompts = answer, lessons, []

    def __call__(self, messages):
        self.prompts.append(messages)
        reply = next((one for mark, one in REPLIES.items() if mark in messages[-1]["content"]), None)
        if reply and "local_reason" in reply:
            (label,) = [one.label for one in self.lessons if one.input in messages[-3]["content"]]
            reply = reply | {"correct_answer": label}
        return json.dumps(reply or {"answer": self.answer})

    def holding(self, *marks):
        """The prompt that holds all the marks. Of several it is always the same one, in whatever order."""
        found = [one for one in self.prompts if all(mark in written(one) for mark in marks)]
        return min(found, key=lambda one: (len(one), written(one)))


def written(messages):
    return "".join(f"[{message['role']}]\n{message['content']}\n" for message in messages)


def assert_prompts(name, prompts):
    sections = [f"======== {title}\n{written(messages)}" for title, messages in prompts.items()]
    assert_recorded(f"prompts/{name}.txt", "\n".join(sections))


def opened(model, **options):
    return Learner("memory.mentee", model=model, embedder=embed_words, progress=False, **options)


def taught(kind):
    """Teaches a task of this kind. Returns the model that did it, and a question."""
    first, second = LABELS[kind]
    options = list(LABELS[kind]) if kind == "options" else None
    lessons = [Example(FIRST, first, options, note="It is about money."), Example(SECOND, second, options)]
    model = Recorder(second, lessons)
    with opened(model) as learner:
        report = learner.learn(lessons, kind=None if options else kind, instruction="Handle the ticket.")
    assert not report.problems
    return model, Example(ASKED, options=options)


@pytest.mark.parametrize("kind", LABELS)
def test_each_kind(kind):
    model, question = taught(kind)
    prompts = {
        "critique of a wrong answer, with a note": model.holding('"global_reason"', FIRST),
        "critique of a right answer": model.holding('"global_reason"', SECOND)[-1:],
        "distil": model.holding("Sum them up"),
    }
    with opened(model) as learner:
        learner.predict(question, strategy="EP+SEM_CRIT", k=1)
    with opened(EMBEDDED) as learner:
        embedded = learner.predict(question, strategy="EP+SEM_CRIT", k=1).prompt
    assert_prompts(kind, prompts | {"EP+SEM_CRIT": model.prompts[-1], "the same, embedded model": embedded})


@pytest.mark.parametrize("is_embedded", [False, True], ids=["hosted", "embedded"])
def test_each_strategy(is_embedded):
    model, question = taught("labels")
    with opened(EMBEDDED if is_embedded else model) as learner:
        prompts = {name: learner.predict(question, strategy=name).prompt for name in STRATEGIES}
    assert is_embedded or list(map(list, prompts.values())) == model.prompts[-len(STRATEGIES) :]
    assert_prompts("strategies_embedded" if is_embedded else "strategies", prompts)


def test_auto_with_fields_descriptions_rules_and_reasons():
    model = Recorder("lost")
    with opened(model) as learner:
        rows = zip((FIRST, SECOND), LABELS["labels"], strict=True)
        learner.learn([Example({"subject": "Help", "body": text}, to) for text, to in rows], max_critiques=0)
        learner.task.labels.describe("billing", "Charges and refunds")
        learner.task.labels.rename("shipping", "delivery")
        learner.task.guidance.add("Being charged too much is billing.")
        learner.predict({"subject": "Money", "body": ASKED}, reasons=True)
    asked, repaired = model.prompts
    assert_prompts("auto", {"auto": asked, "after a reply of no use": repaired[len(asked) :]})


def test_contrast_improve_and_discover():
    lessons = parities(40)
    model = Recorder("even", lessons)
    with opened(model) as learner:
        assert not learner.learn(lessons, instruction="Sort the codes.").problems
        learner.improve(rounds=2)
    with opened(model, task="new") as learner:
        learner.discover([one.input for one in numbered(9)], groups=3, instruction="Sort the tickets.")
    marks = {
        "contrast": "get confused",
        "improve the instruction": "better instruction",
        "improve a description": "better description",
        "name a group": "typical of one group",
    }
    assert_prompts("rules_and_names", {title: model.holding(mark) for title, mark in marks.items()})


def test_merge():
    lessons = [Example(f"{one.input}{' and more' * 40}", one.label) for one in numbered(90)]
    model = Recorder("label0", lessons)
    with opened(model) as learner:
        assert not learner.learn(lessons).problems
    assert_prompts("merge", {"merge": model.holding("Merge them")})


def stock_level(product):
    """Gives the number of a product in stock."""
    return 7


@pytest.mark.parametrize("published", [False, True], ids=["default", "published"])
def test_the_agents_roles(published):
    troupe = Troupe()
    with Agent(model=troupe, embedder=embed_words, published=published, progress=False) as agent:
        agent.learn([QUESTION | {"answer": "at Harwick"}])
    prompts = {role_of(prompt): prompt for prompt in reversed(troupe.prompts)}
    prompts["agent"] = max((one for one in troupe.prompts if role_of(one) == "agent"), key=len)
    assert_prompts("agent_published" if published else "agent", dict(sorted(prompts.items())))


def test_the_agent_with_all_that_it_can_be_told():
    troupe = Troupe()
    other = QUESTION | {"_id": "q2", "question": "Where did the founder of Vellum Mills grow up, please?"}
    with Agent(
        model=troupe, embedder=embed_words, tools=[stock_level], max_steps=2, advice=False, progress=False
    ) as agent:
        agent.correct("Where did the founder of Vellum Mills grow up?", "Harwick", note="He said so.")
        agent.correct("Where did Vellum Mills stock paper?", steps=["stock_level: paper"])
        agent.task.guidance.add("Answer with a town.")
        troupe.says(
            step("stock_level", "paper"), step("Search", "Linen Hall"), step("PredictAnswer", "Harwick")
        )
        list(agent.run([other]))
    assert_prompts(
        "agent_taught", {"the same question": troupe.prompts[0], "the last call": troupe.prompts[-1]}
    )


def test_the_agent_on_the_embedded_model():
    """Only its first prompt, since the later ones hold what the model wrote."""
    with Agent(model=EMBEDDED, embedder=embed_words, max_steps=2, advice=False, progress=False) as agent:
        (episode,) = agent.run([QUESTION])
    assert_prompts("agent_embedded", {"agent": episode.transcripts["agent"][0]["prompt"]})
