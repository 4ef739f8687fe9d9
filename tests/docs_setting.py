"""What the docs' examples take for granted: files, tasks, names and a model. The rows are model-written."""

import json
import random
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from agent_helpers import QUESTION, Troupe, make_shop, role_of
from helpers import TICKETS, kind_of, numbered, obedient_reply, write_csv
from shard_helpers import write_shards
from stand_in import completion

from mentee import Example, Learner

SMALL_MODEL = "local:smollm2-135m"
LABELLED = [
    *TICKETS,
    *(Example(f"{one.input} again", one.label, metadata={"customer": 42}) for one in TICKETS),
    *(Example(f"Refund {at}", "refunds", metadata={"customer": 7}) for at in range(3)),
    *(Example(f"{one.input}, please help", one.label, metadata={"customer": 7}) for one in TICKETS),
]
UNSEEN = [
    Example(text, label)
    for label, texts in {
        "billing": ["Why was I charged", "Twice the invoice", "I was sent an invoice"],
        "shipping": ["The box never arrived", "The courier lost my parcel"],
        "bug": ["The app shows nothing on start", "Blank screen, then it crashes"],
    }.items()
    for text in texts
]
TOWNS = ["Bergen", "Porto", "Ghent", "Turku", "Graz", "Cork", "Lyon", "Brno"]
ORDERS = [
    Example(f"{text} in {town}", {"team": team, "town": town})
    for text, team, towns in [
        ("My parcel is late", "shipping", TOWNS[1:4]),
        ("I paid twice", "billing", TOWNS[4:]),
    ]
    for town in towns
]
REWRITES = [Example(f"Send it to {town}.", f"Please send it to {town}.") for town in TOWNS[:4]]

# Examples that teach different things on one page get a task each, and the study is kept small.
ADDED_FLAGS = {
    "--input subject": "--task fields",
    "--option ": "--task films",
    "--guide news.toml": "--task news",
    "export --guide": "--task news",
    "orders.jsonl --kind": "--task orders",
    "orders.jsonl --schema": "--task schema",
    "--label priority": "--task priorities",
    "--files": "--task contracts",
    "predict contracts/": "--task news",
    "--batch": "--strategy EP_CRIT",
    "study data": "--dataset steam --offline",
    "study run --model": "--dataset steam --experiment main",
    "study run": "--users 1",
    "--strategy probe --strategy auto": f"--model {SMALL_MODEL} --train-limit 4 --limit 2 --skip critiques",
}
REPLACED = {
    "train.csv --input subject": "fields.csv --input subject",
    "train.csv --guide news": "news.csv --guide news",
    "test.csv --scorer": "rewrites.csv --scorer",
    "test.csv --judge": "rewrites.csv --judge",
    "forget ID ID": "forget t1 t2",
    "--lesson ID": "--lesson t3",
    "--task NAME": "--task default",
    "compare yesterday.csv": "compare today.csv",
    "--probe local": f"--probe {SMALL_MODEL}",
    " --model local:granite-3.3-2b": "",
    "/path/to/": "",
}


def adapted(example):
    for old, new in REPLACED.items():
        example = example.replace(old, new)
    return example


def added_flags(line):
    return " ".join(flags for mark, flags in ADDED_FLAGS.items() if mark in line).split()


def embed(texts):
    """Each word has a direction of its own, so no two lessons tie."""

    def direction(word):
        rng = random.Random(word)
        return [rng.random() - 0.5 for _ in range(64)]

    return [np.sum([direction(word) for word in re.findall(r"\w+|^", text.lower())], 0) for text in texts]


def chat(messages):
    system, last = messages[0]["content"], messages[-1]["content"]
    question = last.rpartition("Input: ")[2]
    if role_of(messages) != "agent" or "PredictAnswer" in system:
        return Troupe()(messages)
    if "help of the tools" in system:
        return "It costs 30."
    if "money back" in last:
        return "Would you like an exchange?"
    if '{"name"' in last:
        return json.dumps(
            {"name": re.search(r"set the group apart: (\w+)", last)[1], "description": "Alike."}
        )
    if '{"text"' in last:
        return json.dumps({"text": "Read the ticket closely."})
    if kind_of(messages) == "distil":
        return json.dumps({"rules": ["Money is billing.", "Crashes are bugs.", "Parcels are shipping."]})
    if kind_of(messages) == "critique":
        label = re.search(r"correct answer is (.*?)\.(?: The person|\s+Take that)", last)[1]
        return json.dumps(
            {"correct_answer": label, "local_reason": "It says so.", "global_reason": "Read it."}
        )
    if kind_of(messages) == "answer" and "a record of" in system:
        team = "shipping" if "parcel" in question else "billing"
        return json.dumps({"answer": {"team": team, "town": question.split()[-1], "priority": "high"}})
    if kind_of(messages) == "answer" and question.startswith("Send it"):
        return json.dumps({"answer": f"Please s{question[1:]}"})
    return obedient_reply(messages)


def reply_to(request):
    if not request.path.endswith("/embeddings"):
        return completion(chat(request.messages)) | {
            "id": "1",
            "object": "chat.completion",
            "model": "m",
            "created": 0,
        }
    rows = [{"index": at, "embedding": row.tolist()} for at, row in enumerate(embed(request.body["input"]))]
    return {"data": rows, "usage": {"prompt_tokens": 10, "total_tokens": 10}}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def write_lines(name, rows):
    write(name, "".join(json.dumps(row) + "\n" for row in rows))


def write_files():
    write_csv("train.csv", LABELLED)
    write_csv("test.csv", UNSEEN)
    write("new.csv", "text\nI was charged again\nThe app shows a blank screen\nWho are you?\n")
    tickets = pd.read_csv("train.csv")
    for name in ("tickets.xlsx", "sheet.xlsx"):
        tickets.to_excel(name, index=False)
    tickets.set_axis(["body", "team", "customer"], axis=1).assign(subject="Hi").to_csv(
        "fields.csv", index=False
    )
    write("news.csv", "title,body,label\nShares fall,By a lot,3\n")
    places = [*TOWNS, "Malmo", "Split"]
    raw = [f"{text} {town}" for text in ("Reset my password for", "Open a shop near") for town in places]
    write("raw.csv", "\n".join(["text", *raw]))
    write("unlabelled.csv", "\n".join(["text", *(f"{one.input} in Graz" for one in TICKETS)]))
    write(
        "rows.csv", "\n".join(["text", *(f"{one.input} in {town}" for one in TICKETS for town in TOWNS[:4])])
    )
    for folder in ("labelled", "new"):
        write_shards(folder, numbered(4), ("a.csv", "b.csv"))

    for name in ("train.jsonl", "test.jsonl"):
        write_lines(name, [QUESTION])
    write_lines("other.jsonl", [QUESTION | {"resp_answer": "x"}])
    make_shop()
    write("handbook/leave.md", "New staff get 25 days of leave.")
    for ticket in TICKETS[:3]:
        write(f"contracts/{ticket.id}.txt", ticket.input)
    write(
        "index.csv", "path,label\n" + "".join(f"contracts/{one.id}.txt,{one.label}\n" for one in TICKETS[:3])
    )

    write_lines("orders.jsonl", [{"text": one.input, "label": one.label} for one in ORDERS])
    write(
        "tickets.csv",
        "text,team,priority\n" + "".join(f"{one.input},{one.label['team']},high\n" for one in ORDERS),
    )
    fields = {"team": {"enum": ["billing", "shipping"]}, "town": {"type": "string"}}
    write("order.schema.json", json.dumps({"type": "object", "properties": fields}))
    write_csv("rewrites.csv", REWRITES)
    write("checks.py", "def is_polite(input, truth, answer):\n    return 'Please' in answer\n")

    plays = [f"{(game + at) % 20},Game {game},play,1.0,0\n" for game in range(120) for at in range(10)]
    write("study/sources/steam/steam-200k.csv", "".join(plays))


def teach_tasks(examples):
    """Teaches the tasks that a page's examples use without teaching them."""

    def teach(task, rows, **options):
        with Learner(task=task, progress=False) as learner:
            assert not learner.learn(rows, **options).problems

    if not re.search("--mask|--kind text|discover|mentee study", examples):
        teach("default", LABELLED + numbered(24) if "improve" in examples else LABELLED)
    if "--option " in examples:
        teach("films", [Example("Which film?", "Up", ["Up", "Jaws"])])
    if "--judge" in examples:
        teach("politeness", [Example({"answer": "Please do."}, "yes"), Example({"answer": "Do it."}, "no")])


def given_names(examples):
    learner = {"learner": Learner(task="orders", progress=False)} if "orders.jsonl" in examples else {}
    return learner | {
        "texts": [one.input for one in LABELLED],
        "labels": [one.label for one in LABELLED],
        "inventory": {},
        "my_client": SimpleNamespace(chat=chat),
        "my_encoder": SimpleNamespace(encode=embed),
    }
