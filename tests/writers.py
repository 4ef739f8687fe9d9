"""Model-written records and texts, and a scripted model that writes such answers."""

import json
import re

from helpers import kind_of, text_of
from stand_in import completion
from tickets import answer, question_in, tickets

_TOWNS = ["Oslo", "Lima", "Porto", "Turin", "Kyoto", "Quito", "Perth", "Ghent", "Tunis", "Delhi"]

ORDERS = [
    (
        f"{ticket.input} in {_TOWNS[i % 10]}",
        {"team": ticket.label, "town": _TOWNS[i % 10], "amount": 7 * i + 0.5 if i % 4 == 1 else None},
    )
    for i, ticket in enumerate(tickets(40))
]
# The model never writes the exclamation mark that a quarter of these have.
SHOUTS = [(ticket.input, ticket.input.upper() + "!" * (i % 4 == 0)) for i, ticket in enumerate(tickets(24))]


def writer(messages):
    """For a record, it names the word after the last "in" and always the same team. Any text it shouts."""
    if kind_of(messages) == "critique":
        return json.dumps({"correct_answer": "that", "local_reason": "It says so.", "global_reason": "Copy."})
    if kind_of(messages) == "distil":
        return json.dumps({"rules": ["Keep to the input."]})
    if "record of these fields" not in text_of(messages):
        return answer(question_in(messages).upper())
    towns = re.findall(r" in (\S+)", question_in(messages))
    return answer({"team": "bug", "town": towns[-1] if towns else None})


def answer_as_writer(server):
    server.decide = lambda request: completion(writer(request.messages)) if "chat" in request.path else None
