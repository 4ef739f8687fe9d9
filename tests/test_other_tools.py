"""Files as labelling tools write them. The texts and labels are model-written."""

import json
import logging
from pathlib import Path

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
    "qualtrics.csv": 'StartDate,text,label\nStart Date,What happened?,Who?\n"{""ImportId"":""startDate""}",'
    + '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n'
    + "".join(f"2026-01-05,{text},{label}\n" for text, label in PAIRS),
}


@pytest.mark.parametrize("name", FILES)
def test_other_files_of_plain_labels(learner, name):
    assert taught(learner, read(name, FILES[name])) == dict(PAIRS)


def test_prodigys_rejections_are_the_opposite_label_only_if_there_is_one_label():
    rows = [
        {"text": text, "label": "BILLING", "answer": answer}
        for text, answer in zip(TEXTS, ["accept", "reject", "accept", "ignore"], strict=True)
    ]
    assert [row.label for row in read("a.jsonl", lines(rows))] == ["BILLING", "not BILLING", "BILLING", None]
    assert [row.label for row in read("a.jsonl", lines(rows), plain=True)] == ["BILLING"] * 4
    rows[2]["label"] = "REFUND"
    assert [row.label for row in read("a.jsonl", lines(rows))] == ["BILLING", None, "REFUND", None]


@pytest.mark.parametrize("kind", [None, "labels"])
def test_doccanos_lists_are_tags_unless_labels_are_asked_for(learner, kind):
    rows = lines({"id": i, "text": text, "label": tags, "Comments": []} for i, text, tags in listed(LABELS))
    assert taught(learner, read("all.jsonl", rows), kind=kind) == expected(LABELS, as_tags=not kind)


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
