"""Model-written tickets in any number, and a scripted model that does what its prompt says."""

import json
import random
import re

from helpers import kind_of, obedient_reply, text_of

from mentee import Example

_PHRASES = {
    "billing": (["invoice", "charge", "payment", "refund"], ["is too high", "came twice", "looks wrong"]),
    "shipping": (["parcel", "delivery", "courier", "package"], ["never arrived", "is late", "went astray"]),
    "bug": (["app", "screen", "login", "button"], ["crashes", "freezes", "shows an error"]),
}
_ENDINGS = ["", " today", " again", " since the weekend", " and nobody replies", " this morning"]


def tickets(count, seed=0):
    everything = [
        Example(f"My {thing} {problem}{ending}", label)
        for label, (things, problems) in _PHRASES.items()
        for thing in things
        for problem in problems
        for ending in _ENDINGS
    ]
    return random.Random(seed).sample(everything, count)


def thefts():
    return [
        f"{who} made a {thing} with my card{ending}"
        for who in ("A thief", "The thief")
        for thing in ("charge", "payment")
        for ending in _ENDINGS[:5]
    ]


def parities(count, start=0):
    """The label goes by the length of the last word, which no similarity finds."""
    rng = random.Random(start)
    words = ["".join(rng.choices("bcdfghjklmnpqrstvw", k=5 + i % 2)) for i in range(count)]
    return [Example(f"code {word}", "even" if len(word) % 2 == 0 else "odd") for word in words]


def question_in(messages):
    return re.findall(r"^Input: (.*)", messages[-1]["content"], re.M)[-1]


def answer(label):
    return json.dumps({"answer": label})


class Counter:
    """Knows the parities only if it is told to count letters. Told to guess, it is always wrong."""

    HELPFUL, HARMFUL = "Count the letters.", "Always guess the opposite."

    def __init__(self):
        self.prompts = []
        self.rewrite = self.HELPFUL

    def __call__(self, messages):
        self.prompts.append(messages)
        system, last = messages[0]["content"], messages[-1]["content"]
        if '{"text"' in text_of(messages[1:]):
            return json.dumps({"text": self.rewrite})
        if kind_of(messages) == "distil":
            rules = [self.HELPFUL, self.HARMFUL] if "get confused" in last else ["Think hard."]
            return json.dumps({"rules": rules})
        if kind_of(messages) == "critique":
            return obedient_reply(messages)
        is_even = len(question_in(messages).split()[-1]) % 2 == 0
        if self.HARMFUL in system:
            return answer("odd" if is_even else "even")
        return answer("even" if is_even or self.HELPFUL not in system else "odd")
