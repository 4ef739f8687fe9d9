"""A scripted model and a quick embedder. They show plumbing, never accuracy."""

import csv
import json
import os
import re
import time
import zlib
from collections import deque
from pathlib import Path

import numpy as np

from mentee import Example

TICKETS = [
    Example("I was charged twice", "billing", id="t1", metadata={"customer": "ash"}),
    Example("Please refund my invoice", "billing", id="t2", metadata={"customer": "birch"}),
    Example("My parcel never arrived", "shipping", id="t3", metadata={"customer": "ash"}),
    Example("The courier lost the box", "shipping", id="t4", metadata={"customer": "cedar"}),
    Example("The app crashes on start", "bug", id="t5", metadata={"customer": "birch"}),
    Example("Login shows a blank screen", "bug", id="t6", metadata={"customer": "cedar"}),
]


def numbered(count, start=0):
    return [
        Example(f"ticket number{at} about topic{at % 3}", f"label{at % 3}")
        for at in range(start, start + count)
    ]


def embed_words(texts, width=256):
    vectors = np.zeros((len(texts), width), np.float32)
    for row, text in enumerate(texts):
        for word in re.findall(r"\w+", text[:10_000].lower()):
            vectors[row, zlib.crc32(word.encode()) % width] += 1
    return vectors


def kind_of(messages):
    asked = "".join(message["content"] for message in messages[-3:] if message["role"] == "user")
    return "critique" if '"global_reason"' in asked else "distil" if '{"rules"' in asked else "answer"


def rule_about(text):
    """As much of the text as a rule may quote: five words, and no number."""
    return " ".join(["Remember", *text.split()[:5]]).translate(str.maketrans("0123456789", "abcdefghij"))


def obedient_reply(messages):
    """Copies the nearest lesson's label or takes the first choice. What it writes quotes its inputs."""
    text = "\n".join(message["content"] for message in messages)
    inputs = re.findall(r"^Input: (.*)", text, re.M)
    match kind_of(messages):
        case "critique":
            label = re.search(r"correct answer is (.*?)\.(?: The person|\s+Take that)", text)[1]
            reasons = {
                "local_reason": f"It says {inputs[0][:80]}.",
                "global_reason": f"Answer {label} when it is alike.",
            }
            return json.dumps({"correct_answer": label} | reasons)
        case "distil":
            parts = list(map(rule_about, inputs)) or re.findall(r"^- (.*)", messages[-1]["content"], re.M)
            return json.dumps({"rules": parts})
    if len(messages) > 2 and "cannot be used" not in messages[-1]["content"] and "Options:" not in text:
        return messages[-2]["content"]
    listing = messages[-1 if "Options:" in messages[-1]["content"] else 0]["content"]
    return json.dumps({"answer": re.search(r"^- (.*?)(?: \(formerly.*|: .*)?$", listing, re.M)[1]})


class ScriptedModel:
    """Gives the replies queued for each kind of request, then obedient ones. A reply may be a function."""

    def __init__(self):
        self.prompts = []
        self.queued = {"answer": deque(), "critique": deque(), "distil": deque()}

    def __call__(self, messages):
        self.prompts.append(messages)
        queue = self.queued[kind_of(messages)]
        reply = queue.popleft() if queue else obedient_reply
        return reply(messages) if callable(reply) else reply

    def will(self, kind, *replies):
        self.queued[kind].extend(replies)

    def asked(self, kind):
        return [text_of(prompt) for prompt in self.prompts if kind_of(prompt) == kind]


def text_of(messages):
    return "\n".join(message["content"] for message in messages)


def model_label(answer):
    """The label, if a reply of the model went into it. `auto` also answers without one."""
    return answer.label if answer.prompt and "answered alone" not in (answer.notice or "") else None


def write_csv(path, examples):
    with Path(path).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "label", *examples[0].metadata])
        writer.writerows([one.input, one.label, *one.metadata.values()] for one in examples)
    return path


def whole_inputs():
    """A guide under which no prompt holds excerpts."""
    Path("whole.toml").write_text("input_tokens = 10_000_000")
    return "whole.toml"


def files_holding(text):
    """Files under the working folder, the test's cache included, whose bytes hold the text in any case."""
    files = (Path(folder, name) for folder, _, names in os.walk(".") for name in names)
    return [path for path in files if text.lower().encode() in path.read_bytes().lower()]


def wait_until(condition, seconds=120, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
