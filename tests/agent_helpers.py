"""A model that plays every role of the agent from a script."""

import json
import re
import sqlite3
from contextlib import closing

QUESTION = {
    "_id": "q1",
    "question": "In which town was the founder of Vellum Mills born?",
    "answer": "Harwick",
    "level": "easy",
    "supporting_facts": [["Unseen supporting fact", 0]],
    "context": [
        ["Vellum Mills", ["Vellum Mills is a paper maker.", " Its founder was the Paper Baron."]],
        ["Paper Baron", ["He grew up by the sea, at Harwick."]],
        ["Linen Hall", ["A market for cloth."]],
        ["Slate Quarry", ["A pit."]],
        ["Copper Works", ["A smelter."]],
        ["Tin Docks", ["A harbour."]],
    ],
}
_ROLES = {'"pattern"': "analysis", '{"advice"': "advice", '{"same"': "judge", '{"causality"': "reflection"}
_ROLES = {"ask the same?": "same"} | _ROLES


def make_shop():
    with closing(sqlite3.connect("shop.sqlite")) as shop, shop:
        shop.execute("drop table if exists product")
        shop.execute("create table product (name text, price real)")
        shop.executemany("insert into product values (?, ?)", [("helmet", 30), ("bell", 4.5), ("pump", 12)])
    return "shop.sqlite"


def role_of(messages):
    return next((role for mark, role in _ROLES.items() if mark in messages[0]["content"]), "agent")


def step(action, argument=""):
    return json.dumps({"thought": "Next.", "action": action, "argument": argument})


def needs_advice(messages):
    """Asks first, and answers rightly only if it has been advised."""
    if any("Advice: " in message["content"] for message in messages):
        return step("PredictAnswer", "Harwick")
    has_asked = (
        any("SeekAdvice" in message["content"] for message in messages[2:])
        or "no action" in messages[-1]["content"]
    )
    return step("PredictAnswer", "paper") if has_asked else step("SeekAdvice", "Who is he?")


class Troupe:
    def __init__(self):
        self.agent = needs_advice
        self.analysis = "A second hop is missing."
        self.causality = "yes"
        self.prompts = []

    def __call__(self, messages):
        self.prompts.append(messages)
        text = messages[0]["content"]
        match role_of(messages):
            case "analysis":
                return json.dumps({"reasoning": self.analysis, "problem": "", "pattern": ""})
            case "advice":
                return json.dumps({"advice": "Search for him (by name), then answer."})
            case "same":
                first, second = (
                    set(re.findall(r"\w{4,}", one)) for one in re.findall(r"^[AB]: (.*)", text, re.M)[-2:]
                )
                return json.dumps({"same": first ^ second <= {"please"}})
            case "judge":
                truth, answer = re.search(r"Correct answer: (.*)\nAnswer: (.*)", text).groups()
                return json.dumps({"same": truth.lower() in answer.lower()})
            case "reflection":
                return json.dumps(
                    {
                        "causality": self.causality,
                        "causal_feature": "Naming",
                        "feature_explanation": "It narrows.",
                    }
                )
        return self.agent(messages)

    def says(self, *replies):
        """The agent gives these replies in turn, and then the last for ever."""
        queue = list(replies)
        self.agent = lambda messages: queue.pop(0) if len(queue) > 1 else queue[0]

    def asked(self, role):
        return [
            "\n".join(one["content"] for one in prompt) for prompt in self.prompts if role_of(prompt) == role
        ]
