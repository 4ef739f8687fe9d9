"""Files as labelling tools write them. The texts and labels are model-written."""

import csv
import io
import json
import logging
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from helpers import text_of

from mentee import Example, InputError, read_examples

TEXTS = ["Charged twice", "Parcel late", "Refund the courier fee", "Not yet seen"]
LABELS = ["billing", "shipping", "billing", None]
TAGS = [["billing"], ["shipping"], ["billing", "shipping"], None]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_csv(rows):
    csv.writer(stream := io.StringIO(), lineterminator="\n").writerows(rows)
    return stream.getvalue()


def listed(labels):
    return [
        (i, text, [label] if isinstance(label, str) else label or [])
        for i, (text, label) in enumerate(zip(TEXTS, labels, strict=True))
    ]


def label_studio(labels):
    def annotation(choices, **more):
        return {"result": [{"from_name": "team", "type": "choices", "value": {"choices": choices}}]} | more

    def annotations(choices):
        outvoted = [annotation(choices), annotation(choices), annotation(["outvoted"])] if choices else []
        return [*outvoted, annotation(["skipped"], was_cancelled=True)]

    return json.dumps(
        [
            {"id": i, "data": {"body": text}, "annotations": annotations(tags)}
            for i, text, tags in listed(labels)
        ]
    )


def label_studio_min(labels):
    def cell(tags):
        return {"team": tags[0] if len(tags) == 1 else {"choices": tags}} if tags else {}

    rows = [
        {"text": text, "id": i, "annotator": 1, "annotation_id": i} | cell(tags)
        for i, text, tags in listed(labels)
    ]
    return json.dumps([row | {"lead_time": 1.5} for row in rows + rows])


def prodigy(labels):
    options = [{"id": "billing", "text": "Money"}, {"id": "shipping", "text": "Parcels"}]
    return lines(
        {
            "text": text,
            "options": options,
            "accept": tags or ["billing"],
            "answer": "accept" if tags else "reject",
        }
        for _, text, tags in listed(labels)
    )


def spacy(labels):
    return lines(
        {"text": text, "cats": {tag: float(tag in tags) for tag in ("billing", "shipping") if tags}}
        for _, text, tags in listed(labels)
    )


def fasttext(labels):
    return "".join(
        f"{''.join(f'__label__{tag} ' for tag in tags)}{text}\n" for _, text, tags in listed(labels)
    )


def read(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_examples(name, **options)


def taught(learner, examples, **options):
    learner.learn(examples, **options)
    return {lesson.input: lesson.label for lesson in learner.task.lessons()}


def expected(labels, as_tags=False):
    is_tagged = as_tags or any(isinstance(label, list) for label in labels)
    return {text: tuple(tags) if is_tagged else tags[0] for _, text, tags in listed(labels) if tags}


@pytest.mark.parametrize("labels", [LABELS, TAGS], ids=["labels", "tags"])
@pytest.mark.parametrize("write", [label_studio, label_studio_min, prodigy, spacy, fasttext])
def test_an_export_gives_the_labels_that_were_chosen_and_is_named(learner, caplog, write, labels):
    caplog.set_level(logging.INFO)
    assert taught(learner, read("export", write(labels))) == expected(labels)
    assert "Recognised export as" in caplog.text


def chat(text, label):
    turns = [("system", "Route it."), ("user", [{"type": "text", "text": text}]), ("assistant", label)]
    return {"messages": [{"role": role, "content": content} for role, content in turns if content]}


PAIRS = list(expected(LABELS).items())
RASA = """version: "3.1"
nlu:
- intent: billing
  examples: |
    - Charged [twice](times)
    - Refund the [courier]{"entity": "who"} fee
- synonym: parcel
  examples: |
    - box
- intent: shipping
  examples:
  - text: Parcel late
"""
FILES = {
    "chat.jsonl": lines(map(chat, TEXTS, LABELS)),
    "json-chat.jsonl": lines(chat(text, json.dumps({"team": label})) for text, label in PAIRS),
    "sharegpt.json": json.dumps(
        [{"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]} for a, b in PAIRS]
    ),
    "nlu.yml": RASA,
    "nlu.md": "".join(f"## intent:{label}\n- {text}\n\n" for text, label in PAIRS) + "## synonym:x\n- y\n",
    "nlu.json": json.dumps(
        {"rasa_nlu_data": {"common_examples": [{"text": a, "intent": b} for a, b in PAIRS]}}
    ),
    "surveymonkey.csv": "Respondent ID,text,label\n,Open-Ended Response,Response\n"
    + "".join(f"9,{text},{label}\n" for text, label in PAIRS),
    "two-headers.csv": "text,label,\n,team,by\n" + "".join(f"{text},{label},ann\n" for text, label in PAIRS),
    "mturk.csv": "AssignmentStatus,text,Answer.team\n"
    + "".join(f"Approved,{text},{label}\nRejected,{text},spam\n" for text, label in PAIRS),
    "argilla.jsonl": lines(
        {
            "text": text,
            "team.responses": [label, label, "outvoted"] if label else ["spam"],
            "team.responses.status": ["submitted"] * 3 if label else ["discarded"],
        }
        for text, label in zip(TEXTS, LABELS, strict=True)
    ),
    "argilla-2.json": json.dumps(
        [
            {
                "fields": {"body": text},
                "responses": {"team": [{"value": one} for one in (label, label, "outvoted")]}
                if label
                else {},
                "suggestions": {"team": {"value": "guessed"}},
                "status": "completed",
            }
            for text, label in zip(TEXTS, LABELS, strict=True)
        ]
    ),
    "argilla-1.jsonl": lines(
        {
            "fields": {"text": text},
            "responses": [
                {"values": {"team": {"value": label}}, "status": "submitted"},
                {"values": {"team": {"value": "spam"}}, "status": "discarded"},
            ],
        }
        for text, label in PAIRS
    ),
    "spacy-pairs.jsonl": lines([text, {"cats": {label: 1, "other": 0}}] for text, label in PAIRS),
    "spacy-pairs.json": json.dumps([[text, {"cats": {label: True}}] for text, label in PAIRS]),
    "qualtrics.csv": 'StartDate,text,label\nStart Date,What happened?,Who?\n"{""ImportId"":""startDate""}",'
    + '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n'
    + "".join(f"2026-01-05,{text},{label}\n" for text, label in PAIRS),
}


@pytest.mark.parametrize("name", FILES)
def test_other_files_of_plain_labels(learner, name):
    assert taught(learner, read(name, FILES[name])) == dict(PAIRS)


def test_cells_that_hold_json_texts_are_decoded_but_quotations_are_not():
    rows = [["input", "label"], *(map(json.dumps, row) for row in (["发票", "账单"], [{"q": "包裹"}, None]))]
    assert read("a.csv", as_csv(rows)) == [Example("发票", "账单"), Example('{"q": "包裹"}')]
    assert read("a.csv", as_csv([["text", "label"], ['"To be"', "a"]]))[0].input == '"To be"'


def test_prodigys_rejections_are_the_opposite_label_only_if_there_is_one_label():
    rows = [
        {"text": text, "label": "BILLING", "answer": answer}
        for text, answer in zip(TEXTS, ["accept", "reject", "accept", "ignore"], strict=True)
    ]
    assert [row.label for row in read("a.jsonl", lines(rows))] == ["BILLING", "not BILLING", "BILLING", None]
    assert [row.label for row in read("a.jsonl", lines(rows), plain=True)] == ["BILLING"] * 4
    rows[2]["label"] = "REFUND"
    assert [row.label for row in read("a.jsonl", lines(rows))] == ["BILLING", None, "REFUND", None]


def test_prodigys_decisions_on_several_labels_are_pooled_for_each_input():
    def labels(*decisions):
        rows = lines(dict(zip(("text", "label", "answer"), one.split(), strict=True)) for one in decisions)
        return {row.input: row.label for row in read("a.jsonl", rows) if row.label is not None}

    outvoted = ("a X reject", "a X reject", "a X accept", "a Y accept", "b X accept", "c Y reject")
    assert labels(*outvoted) == {"a": "Y", "b": "X"}
    assert labels(*outvoted, "b Y accept", "c X reject") == {"a": ("Y",), "b": ("X", "Y"), "c": ()}


def doccano(form, labels, has_comments=True):
    """An annotator's file."""
    rows = [
        {"id": i, "text": f'{text},\n"now"', "label": tags} | ({"Comments": []} if has_comments else {})
        for i, text, tags in listed(labels)
    ]
    if form == "jsonl":
        return lines(rows)
    if form == "json":
        return json.dumps(rows)
    if form == "csv":
        return as_csv([rows[0], *((row | {"label": "#".join(row["label"])}).values() for row in rows)])
    marks = [" ".join(f"__label__{tag}" for tag in row["label"]) for row in rows]
    return as_csv([f"{mark} {row['text']} __comment__odd"] for mark, row in zip(marks, rows, strict=True))


@pytest.mark.parametrize("form", ["jsonl", "json", "csv", "txt"])
@pytest.mark.parametrize("has_comments", [True, False])
def test_doccanos_zip_gives_the_majority_of_its_annotators(learner, form, has_comments):
    annotators = {"admin": [None] * 4, "ann": LABELS, "bob": LABELS, "cy": ["other", None, "other", None]}
    with zipfile.ZipFile("export.zip", "w") as archive:
        for name, labels in annotators.items():
            archive.writestr(f"{name}.{form}", doccano(form, labels, has_comments))
        archive.writestr(f"idle.{form}", "")
        archive.extractall("unpacked")
    assert taught(learner, read_examples("export.zip")) == {f'{a},\n"now"': b for a, b in PAIRS}
    assert read_examples("unpacked") == read_examples("export.zip")


def test_doccanos_lists_are_tags_only_if_some_row_has_several():
    assert [row.label for row in read("all.jsonl", doccano("jsonl", LABELS))] == LABELS
    assert [row.label for row in read("all.jsonl", doccano("jsonl", TAGS))] == [
        *expected(TAGS).values(),
        None,
    ]


def test_a_zip_of_one_table_is_read_and_any_other_is_refused():
    def zipped(*names, header="text,label"):
        with zipfile.ZipFile("a.zip", "w") as archive:
            for name in names:
                archive.writestr(name, f"{header}\nLate,post\n")
        return read_examples("a.zip")

    assert zipped("data/a.csv", "__MACOSX/._a.csv") == [Example("Late", "post")]
    with pytest.raises(InputError, match=r"2 files \(test.csv, train.csv\)"):
        zipped("train.csv", "test.csv")
    with pytest.raises(InputError, match="2 files"):
        zipped("may.csv", "june.csv", header="text,Comments")


def test_a_list_of_cells_on_each_line_is_not_taken_for_texts():
    with pytest.raises(InputError, match="a row must be an object"):
        read("a.jsonl", lines(PAIRS))


def test_a_folder_is_learned_without_its_test_split_and_by_its_annotators_majority(mentee):
    files = {
        "hub/data/train.jsonl": lines({"text": text, "label": i % 2} for i, text in enumerate(TEXTS)),
        "hub/data/unsupervised.jsonl": lines(
            [{"text": "No label", "label": -1}, {"text": "Yes", "label": 1}]
        ),
        "hub/data/test-00000-of-00001.jsonl": lines([{"text": "Held out", "label": 1}]),
        "hub/training/validation/0.jsonl": lines([{"text": "Held out too", "label": 0}]),
        "hub/README.md": "# A dataset card",
        "hub/dataset_infos.json": '{"default": {"description": ""}}',
        **{f"team/{name}.jsonl": doccano("jsonl", LABELS) for name in ("ann", "bob")},
        "team/cy.jsonl": doccano("jsonl", ["other"] * 3 + [None]),
    }
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    done = mentee("learn", "hub", "--max-critiques", 0, "--embedder", "local:minilm")
    assert ("5 new" in done.out, "Leaving out the test" in done.err) == (True, True)
    done = mentee("learn", "team", "--max-critiques", 0, "--task", "t", "--embedder", "local:minilm")
    assert "the majority stands" in done.err


def numbered(labels, name="a.jsonl", **options):
    rows = lines({"text": f"text {i}", "label": label} for i, label in enumerate(labels))
    return [row.label for row in read(name, rows, **options)]


def test_minus_one_is_no_label_among_classes_that_are_numbered_from_zero():
    assert numbered([0, 1, 2, -1]) == [0, 1, 2, None]
    assert numbered([-1, -1]) == [None, None]
    for labels in ([-1, 0, 1], [-1, 1], [-2, -1, 0, 1, 2]):
        assert numbered(labels) == labels
    for options in ({"plain": True}, {"kind": "scale"}):
        assert numbered([0, 1, 2, -1], **options) == [0, 1, 2, -1]
    with pytest.raises(InputError, match="may mean that there is no label"):
        numbered([-1, 0, 1], "train.jsonl")
    assert numbered([-1, 0, 1], "train.jsonl", kind="labels") == [-1, 0, 1]


def test_a_minus_one_that_a_person_may_have_chosen_is_never_dropped():
    scores = ["-1", "0", "1", "2"]
    assert numbered(scores) == scores
    for write in (label_studio, fasttext):
        assert [row.label for row in read("export", write(scores))] == scores
    with pytest.raises(InputError, match="may mean that there is no label"):
        read_examples(pd.DataFrame({"text": TEXTS, "label": [-1, 0, 1, 2]}))
    with pytest.raises(InputError, match="may mean that there is no label"):
        read("a.jsonl", lines({"idx": i, "text": TEXTS[i], "label": i - 1} for i in range(3)))


def flat_label_studio(imported, *tasks):
    """A CSV export. Each task is a list of its annotators' cells."""
    rows = [
        [f"{i}{n}", n, "2031-01-02T10:00:00Z", i, imported[i], cell, TEXTS[i]]
        for i, cells in enumerate(tasks)
        for n, cell in enumerate(cells)
    ]
    return as_csv([["annotation_id", "annotator", "created_at", "id", "label", "team", "text"], *rows])


def test_label_studios_annotators_outrank_an_imported_label(learner):
    rows = read("a.csv", flat_label_studio("xyx", ["a", "a", "b"], ["b"], ["", "", "a"]))
    assert taught(learner, rows) == {TEXTS[0]: "a", TEXTS[1]: "b"}
    both = json.dumps({"choices": ["a", "b"]})
    rows = read("a.csv", flat_label_studio("xyx", [both, both, "b"], ["b, c"], ["", "", "a"]))
    assert {row.input: row.label for row in rows} == dict(
        zip(TEXTS, [("a", "b"), ("b, c",), ()], strict=False)
    )


def test_label_studios_column_is_asked_for_where_either_may_be_the_annotators(mentee):
    Path("a.csv").write_text(flat_label_studio("xyx", ["a"], ["b"], ["a"]))
    assert "may be in any of 'label', 'team'" in mentee("learn", "a.csv", code=2).err


def test_ticking_nothing_in_label_studio_is_a_vote():
    def task(*answers):
        results = [[{"from_name": "t", "value": {"choices": list(one)}}] if one else [] for one in answers]
        return {"data": {"text": "x"}, "annotations": [{"result": result} for result in results]}

    assert [row.label for row in read("a.json", json.dumps([task("", "", "a"), task("a")]))] == [None, "a"]
    tasks = [task("", "", "a"), task("ab", "ba", ""), task()]
    assert [row.label for row in read("a.json", json.dumps(tasks))] == [(), ("a", "b"), None]


@pytest.mark.parametrize(
    "column", [["web"] * 4, ["2031-02-03", "2031-02-04 10:00"] * 2, [1927000000, 1927000001] * 2]
)
def test_a_constant_or_a_time_is_never_guessed_to_be_the_label(column):
    for header, *others in ([["text", "x"]], [["text", "category", "team"], "abab"]):
        rows = read("a.csv", as_csv([header, *zip(TEXTS, column, *others, strict=True)]))
        assert {row.label for row in rows} == {None}


def test_a_wide_files_last_columns_are_listed_with_the_ways_to_read_it_otherwise():
    with pytest.raises(InputError, match=r"300 'c299'\. .* header_row= or delimiter="):
        read("a.csv", as_csv([[f"c{i}" for i in range(300)], range(300)]), input="remark")


WORDS, BIO = ["Ada", "Wren", "met", "Tom", "in", "Oslo"], ["B-PER", "I-PER", "O", "B-PER", "O", "B-LOC"]
SENTENCE, SPANS = " ".join(WORDS), [[0, 8, "PER"], [13, 16, "PER"], [20, 24, "LOC"]]
OBJECTS = [dict(zip(("start", "end", "label"), span, strict=True)) for span in SPANS]
REGIONS = [{"start": start, "end": end, "labels": [type]} for start, end, type in SPANS]
ENTITIES = {
    "bio.jsonl": lines([{"id": 1, "tokens": WORDS, "ner_tags": BIO}]),
    "bilou.jsonl": lines([{"text": SENTENCE, "tags": ["B-PER", "L-PER", "O", "U-PER", "O", "U-LOC"]}]),
    "pandas.csv": as_csv([["tokens", "labels"], [WORDS, str(BIO).replace(",", "")]]),
    "spaced.csv": as_csv([["sentence", "slots"], [SENTENCE, " ".join(BIO)]]),
    "train.conll": "-DOCSTART- -X- O\n\n" + "".join(map("{} NN {}\n".format, WORDS, BIO)),
    "gliner.json": json.dumps(
        [{"tokenized_text": WORDS, "ner": [[0, 1, "PER"], [3, 3, "PER"], [5, 5, "LOC"]]}]
    ),
    "doccano.jsonl": lines([{"id": 1, "text": SENTENCE, "label": SPANS, "Comments": []}]),
    "spacy.jsonl": lines([[SENTENCE, {"entities": SPANS}]]),
    "annotator.json": json.dumps(
        {"classes": ["PER", "LOC"], "annotations": [[SENTENCE, {"entities": SPANS}], None]}
    ),
    "prodigy.jsonl": lines([{"text": SENTENCE, "spans": OBJECTS, "answer": "accept", "_input_hash": 1}]),
    "studio.json": json.dumps(
        [{"data": {"text": SENTENCE}, "annotations": [{"result": [{"value": one} for one in REGIONS]}]}]
    ),
    "studio.csv": as_csv(
        [["annotation_id", "annotator", "ner", "text"], [1, 1, json.dumps(REGIONS), SENTENCE]]
    ),
}


@pytest.mark.parametrize("name", ENTITIES)
def test_entities_become_a_record_with_a_list_for_each_type(name):
    (example,) = read(name, ENTITIES[name])
    assert (example.input, example.label) == (SENTENCE, {"PER": ["Ada Wren", "Tom"], "LOC": ["Oslo"]})


def test_hugging_faces_numbered_entity_tags_are_named_and_learned(learner):
    features = {"ner_tags": {"feature": {"names": ["O", "B-LOC", "I-LOC"]}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"tokens": [["去", "北", "京"], ["Hello", "there"]], "ner_tags": [[0, 1, 2], [0, 0]]}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), "a.parquet")
    assert taught(learner, read_examples("a.parquet")) == {"去北京": {"LOC": ["北京"]}, "Hello there": {}}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lines([{"tokens": WORDS, "ner_tags": [1, 2, 0, 1, 0, 3]}]), "a tag for each token"),
        (as_csv([["word", "label"], *zip(WORDS, BIO, strict=True)]), "one word in each row"),
        (lines([{"text": SENTENCE, "label": [[0, 7, "PER"]]}]), "end inside the words"),
        (lines([{"text": SENTENCE, "label": [[20, 30, "LOC"]]}]), "line 1: The entity from 20 to 30"),
        (lines([{"tokens": WORDS, "label": [[0, 2, "PER"]]}]), "counted in several ways"),
    ],
)
def test_entities_that_cannot_be_placed_are_refused(content, complaint):
    with pytest.raises(InputError, match=complaint):
        read("a.jsonl" if content[0] == "{" else "a.csv", content)


def test_entities_beside_a_label_are_left_alone():
    assert read("a.jsonl", lines([{"text": "Hi", "intent": "greet", "entities": SPANS}]))[0].label == "greet"


def test_an_export_with_any_value_replaced_gives_examples_or_a_message():
    chance, outcomes = random.Random(0), 0
    odd = [
        None,
        "",
        "O",
        "[",
        -1,
        99,
        0.5,
        True,
        [],
        {},
        [[]],
        [None],
        [{}],
        ["a", 1],
        {"a": []},
        [[1, 2, "x"]],
    ]

    def damaged(value):
        if not (value and isinstance(value, list | dict)) or chance.random() < 0.15:
            return chance.choice(odd)
        at = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        return (
            {**value, at: damaged(value[at])}
            if isinstance(value, dict)
            else [*value[:at], damaged(value[at]), *value[at + 1 :]]
        )

    files = [write(TAGS) for write in (label_studio, label_studio_min, prodigy, spacy)]
    files += [
        doccano("json", TAGS),
        *(FILES[name] for name in FILES if "argilla" in name),
        *(ENTITIES[name] for name in ENTITIES if "json" in name and "spacy" not in name),
    ]
    files.append(lines({"text": "a", "label": label, "answer": "accept"} for label in "xy"))
    for content in files:
        rows = json.loads(content) if content[0] == "[" else list(map(json.loads, content.splitlines()))
        for _ in range(25):
            with suppress(InputError):
                outcomes += bool(
                    read(
                        "a.json", json.dumps([*rows, damaged(chance.choice(rows))][:: chance.choice([1, -1])])
                    )
                )
    assert 0 < outcomes < 25 * len(files)


def test_a_folder_for_each_label(mentee, learner):
    for i, (text, label) in enumerate(PAIRS):
        Path("mail/train", label).mkdir(parents=True, exist_ok=True)
        Path("mail/train", label, f"{i}.txt").write_text(f"{text}\n")
    Path("mail/train/README").write_text("Not an example.")
    assert taught(learner, read_examples("mail/train")) == dict(PAIRS)
    assert "such as mail/train" in mentee("learn", "mail", code=2).err
    done = mentee("learn", "mail/train", "--max-critiques", 0, "--task", "t", "--embedder", "local:minilm")
    assert ("3 new" in done.out, "Leaving out 1 file" in done.err) == (True, True)


def test_parquet_from_hugging_face_shows_the_model_names_and_predicts_numbers(learner, model):
    features = {"label": {"names": ["billing", "shipping", "unused"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"text": TEXTS, "label": [0, 1, 0, -1]}, metadata=metadata)
    pyarrow.parquet.write_table(table, "train.parquet")
    for _ in range(2):
        assert taught(learner, read_examples("train.parquet")) == dict(zip(TEXTS, [0, 1, 0], strict=False))
    assert learner.predict("Parcel late").label == 1
    answer = learner.predict("Parcel late", strategy="EP_CRIT")
    assert (answer.label, "- billing\n- shipping\n" in text_of(answer.prompt)) == (1, True)
    assert len(learner.task.log()) == 1


TAGGED = {
    "one-hot": "text,billing,shipping\nCharged twice,1,0\nParcel late,0,1\nRefund the courier fee,1,1",
    "crosses": "text,billing,shipping\nCharged twice,x,\nParcel late,,X\nRefund the courier fee,x,x",
    "repeated": "text,Labels,Labels\nCharged twice,billing,\nParcel late,shipping,\n"
    "Refund the courier fee,billing,shipping",
    **{
        form: "text,label\n"
        + "".join(f'{text},"{left}{joint.join(tags)}{right}"\n' for _, text, tags in listed(TAGS) if tags)
        for form, (left, joint, right) in {
            "hashes": ("", "#", ""),
            "brackets": ("[", ", ", "]"),
            "braces": ("{", ",", "}"),
            "tuples": ("('", "', '", "',)"),
        }.items()
    },
}


@pytest.mark.parametrize("form", TAGGED)
def test_tags_in_any_form_are_split_or_asked_about(open_learner, form):
    examples = read("tags.csv", TAGGED[form])
    assert taught(open_learner(), examples, kind="tags") == expected(TAGS)
    if isinstance(examples[0].label, str):
        with pytest.raises(InputError, match="look like several tags"):
            taught(open_learner(task="unstated"), examples)


@pytest.mark.parametrize(
    "labels", [["C#", "F#"], ["bug #1", "bug #2"], ["Team#1", "Team#2"], ["[URGENT]", "[LOW]"]]
)
def test_labels_that_only_resemble_tags_stay_whole(learner, labels):
    assert list(taught(learner, list(map(Example, TEXTS, labels))).values()) == labels


@pytest.mark.parametrize("cells", [[[1, 0, 0], [0, 1, 1], [0, 0, 0]], ["[1. 0. 0.]", "[0, 1, 1]", "[0 0 0]"]])
def test_each_position_of_a_multi_hot_list_is_a_tag(cells):
    rows = lines({"text": text, "label": cell} for text, cell in zip(TEXTS, cells, strict=False))
    assert [row.label for row in read("a.jsonl", rows)] == [(0,), (1, 2), ()]


def test_a_task_remembers_its_tag_columns_and_nested_fields(mentee):
    rows = [
        {
            "issue": {"fields": {"summary": text}},
            "billing": int("billing" in tags),
            "shipping": int("shipping" in tags),
            "paid": 1,
        }
        for _, text, tags in listed(TAGS)
    ]
    Path("rows.jsonl").write_text(lines(rows))
    learn = ("learn", "rows.jsonl", "--max-critiques", 0, "--embedder", "local:minilm")
    assert "such as issue.fields.summary" in mentee(*learn, code=2).err
    columns = ("--input", "issue.fields.summary", "--label", "billing", "--label", "shipping")
    assert "--kind tags or --kind scale" in mentee(*learn, *columns, code=2).err
    mentee(*learn, *columns, "--kind", "tags")
    assert "4 already known" in mentee(*learn).out
    mentee("predict", "rows.jsonl", "--strategy", "no_llm", "--output", "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0]).items() > rows[0].items()


def test_a_path_reaches_into_lists_and_into_json_in_a_cell():
    issue = {"title": "Crash", "labels": [{"name": "bug"}, {"name": "app"}]}
    assert read("a.jsonl", lines([issue]), input="title", label="labels.name")[0].label == ("app", "bug")
    assert read("a.jsonl", lines([issue]), input="title", label="labels.1.name")[0].label == "app"
    with pytest.raises(InputError, match=r'give label="labels\.name"'):
        read("a.jsonl", lines([issue]), input="title")
    assert read("a.csv", 'event,label\n"{""a.b"": {""c"": ""Hi""}}",x', input="event.a.b.c")[0].input == "Hi"


def test_the_header_row_can_be_named():
    content = 'Report,"never closed\nwhat,who\n\nSaid;Team\nCharged twice;billing'
    assert read("a.csv", content, header_row=4, input="Said", label="Team") == [
        Example("Charged twice", "billing")
    ]
    with pytest.raises(InputError, match="no line 3, or it is blank"):
        read("a.csv", content, header_row=3)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Моя карта до сих пор не пришла"),
        ("cp1250", "Paczka jeszcze nie dotarła, proszę o pomoc"),
        ("cp1252", "It’s the café’s £5 order – again"),
        ("cp932", "荷物がまだ届いていません"),
        ("gb18030", "我的包裹还没有到，请帮我查一下"),
    ],
)
def test_a_regional_encoding_is_detected_with_a_notice_or_can_be_named(caplog, encoding, text):
    content = f'text,label\n"{text}",a\n'.encode(encoding)
    assert read("a.csv", content, encoding=encoding)[0].input == text
    read("plain.csv", "text,label\nPlain ASCII,a\n")
    assert "is not UTF-8" not in caplog.text
    assert (read("a.csv", content)[0].input, "is not UTF-8" in caplog.text) == (text, True)
    for wrong, complaint in {"utf-8": "line 2: some bytes", "rot13": "no encoding"}.items():
        with pytest.raises(InputError, match=complaint):
            read("a.csv", content, encoding=wrong)


def test_a_task_with_one_label_is_warned_about_and_is_never_sure(open_learner, caplog):
    learner = open_learner()
    learner.learn([Example(text, "billing") for text in TEXTS])
    assert "Every example has the label 'billing'" in caplog.text
    answer = learner.predict("anything")
    assert (answer.confidence, "only one label" in answer.notice) == (0.5, True)
    assert learner.predict("anything", min_confidence=0.6).status == "abstained"


@pytest.mark.parametrize("unlabelled", ["-1,-1", "NA,0", ","])
def test_a_one_hot_row_can_be_unlabelled(unlabelled):
    rows = read("a.csv", f"text,a,b\none,1,0\ntwo,0,t\nthree,{unlabelled}", label=["a", "b"], kind="tags")
    assert [row.label for row in rows] == [("a",), ("b",), None]
    with pytest.raises(InputError, match="Write 1 where a tag applies"):
        read("a.csv", "text,a,b\none,WAHR,FALSCH\ntwo,FALSCH,WAHR", label=["a", "b"], kind="tags")


@pytest.mark.parametrize("cells", [[[1, 0, 0], []], ["[True, False, False]", "[-1, -1, -1]"], ["1,0,0", ""]])
def test_a_multi_hot_row_can_be_unlabelled(cells):
    rows = lines({"text": text, "label": cell} for text, cell in zip(TEXTS, cells, strict=False))
    assert [row.label for row in read("a.jsonl", rows)] == [(0,), None]


def test_a_label_column_outranks_what_only_resembles_an_export():
    row = chat("Hello", "Hi") | {"category": "greeting"}
    assert read("a.jsonl", lines([row | {"prompt": "Hello"}]))[0].input == "Hello"
    assert read("a.jsonl", lines([row])) == [Example("user: Hello\nassistant: Hi", "greeting")]
    assert read("a.csv", "text,answer,label\nHello,reject,greeting")[0].label == "greeting"


def test_a_chat_that_another_column_judges_is_read_whole_whoever_speaks():
    row = chat("Hello", "Hi") | {"verdict": "curt"}
    row["messages"].insert(2, {"role": "tool", "content": "42"})
    (example,) = read("a.jsonl", lines([row]), label="verdict")
    assert (example.input, example.label) == ("user: Hello\ntool: 42\nassistant: Hi", "curt")


@pytest.mark.parametrize("rest", ["1,Late,b,\n2,Lost,c,", "1,Late,b,odd\n2,Lost,a,"])
def test_a_first_row_with_a_note_and_no_id_is_no_second_header(rest):
    assert read("a.csv", f"id,text,label,\n,Broken,a,check this\n{rest}")[0].input == "Broken"


def test_choices_are_found_without_label_studios_other_columns():
    rows = [{"text": "one", "label": "a"}, {"text": "two", "label": {"choices": ["a", "b"]}}]
    assert [row.label for row in read("a.json", json.dumps(rows))] == ["a", ("a", "b")]


def test_two_files_that_number_their_labels_differently_are_not_mixed(learner):
    def examples(*names):
        metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
        pyarrow.parquet.write_table(
            pyarrow.table({"text": TEXTS[:2], "label": [0, 1]}, metadata=metadata), "a"
        )
        return read_examples("a")

    taught(learner, examples("billing", "shipping"))
    for use in (learner.learn, learner.evaluate):
        with pytest.raises(InputError, match="Number the labels alike"):
            use(examples("shipping", "billing"))
