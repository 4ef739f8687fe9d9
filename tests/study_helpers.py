import json
from pathlib import Path

from helpers import numbered, write_csv

STAND_IN = ("--model", "openai:stand-in", "--embedder", "openai:words")


def write_datasets():
    """One with labels and one with options, as a user's own folders."""
    for folder in ("tickets", "films"):
        Path(folder).mkdir()
    write_csv("tickets/train.csv", numbered(12))
    write_csv("tickets/test.csv", numbered(6, start=12))
    for side, numbers in (("train", range(8)), ("test", range(8, 12))):
        rows = [
            {
                "input": "Which film?",
                "options": [f"Comedy {at}", f"Drama {at}"][:: at % 2 or -1],
                "label": f"Drama {at}",
            }
            for at in numbers
        ]
        Path(f"films/{side}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def rows_of(mentee, section, *runs, table=0):
    tables = json.loads(mentee("study", "report", *runs, "--json").out)["sections"][section]["tables"]
    return tables[table]["rows"] if tables else []
