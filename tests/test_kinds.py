"""Guides, scales and tags."""

import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import files_holding, kind_of, obedient_reply, text_of
from sklearn.metrics import cohen_kappa_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from mentee import Example, InputError, Memory, read_examples
from mentee.agent.prompts import read_step
from mentee.example import NO_TAGS, tags_of
from mentee.kinds.parsing import Choices, TagChoices
from mentee.kinds.scale import score_metrics
from mentee.kinds.tags import Tags
from mentee.models.replies import Unusable

GUIDE = '''
instruction = """Sort the news.
Markets are Business."""
prompted = ["title", "body"]
embedded = ["title"]

[[labels]]
value = 3
name = "Business"
description = "Firms and markets"

[[labels]]
value = 4
name = "Science"
'''
WORDS = {"funny": "comedy", "scary": "horror", "space": "scifi"}
FILMS = [
    Example(f"{' '.join(words)} film{at}", [WORDS[word] for word in words])
    for at in range(6)
    for words in (["funny"], ["scary"], ["space"], ["funny", "space"], ["scary", "space"], [])
]
REVIEWS = [
    Example(f"{word} take{at}", score)
    for at in range(5)
    for score, word in ((10, "superb"), (1, "awful"), (5, "okay"))
]


def tagger(messages):
    if kind_of(messages) != "answer":
        return obedient_reply(messages)
    question = messages[-1]["content"].rpartition("Input: ")[2]
    return json.dumps(
        {"answer": [tag for word, tag in WORDS.items() if word in question], "reason": "Its words."}
    )


def test_a_guide_works_with_no_examples_and_a_task_exports_to_it(open_learner, model):
    Path("guide.toml").write_text(GUIDE, encoding="utf-8-sig")
    learner = open_learner()
    learner.learn(guide="guide.toml")
    assert learner.predict({"title": "Shares", "body": "fall", "secret": "hidden"}).label == 3
    prompt = text_of(model.prompts[-1])
    assert ("- Business: Firms and markets" in prompt, "hidden" in prompt) == (True, False)
    learner.learn(
        [
            Example({"title": "Comet", "body": "seen"}, "4", id=1),
            Example({"title": "Bank", "body": "b"}, "business"),
        ]
    )
    assert [lesson.label for lesson in learner.task.lessons()] == [4, 3]
    learner.task.forget(1)
    Path("again.toml").write_text(learner.task.export_guide())
    other = open_learner(task="other")
    other.learn(guide="again.toml")
    assert other.task.export_guide() == learner.task.export_guide()
    assert [label.name for label in other.task.summary().task.labels] == ["Business", "Science"]


def test_the_commands_take_the_input_columns_from_the_guide(mentee):
    Path("guide.toml").write_text(GUIDE)
    Path("news.csv").write_text("title,body,label\nComet,seen,4\nBank,fails,3\n")
    mentee("learn", "news.csv", "--guide", "guide.toml", "--max-critiques", 0)
    assert [row["label"] for row in mentee("predict", "news.csv", "--strategy", "no_llm", "--json").rows] == [
        4,
        3,
    ]
    assert 'name = "Science"' in mentee("memory", "export", "--guide").out


@pytest.mark.parametrize(
    ("guide", "complaint"),
    [
        ("instrution = 'x'", "instrution"),
        ("labels = ['a', 'A']", "two labels"),
        ("mask = ['x=(']", "not valid"),
        ("a = ", "TOML"),
        ("", "empty"),
    ],
)
def test_a_bad_guide_is_refused_and_nothing_is_stored(learner, guide, complaint):
    Path("guide.toml").write_text(guide)
    with pytest.raises(InputError, match=complaint):
        learner.learn(guide="guide.toml")
    assert not Path("memory.mentee").exists()


def test_scores_work_with_every_strategy(open_learner, model):
    learner = open_learner()
    learner.learn(REVIEWS, kind="scale")
    assert "lowest to highest:\n- 1\n- 5\n- 10" in text_of(model.prompts[0])
    scores = learner.evaluate([Example("superb", 10), Example("awful", 1), Example("okay", 5)]).to_dict()[
        "strategies"
    ]
    assert len(scores) == 7
    assert scores["zero_shot"]["mae"] == pytest.approx(13 / 3)
    assert [
        (scores[name]["mae"], scores[name]["kappa"], scores[name]["spearman"]) for name in ("EP_CRIT", "auto")
    ] == [(0, 1, 1)] * 2
    with pytest.raises(InputError, match="not a number"):
        learner.learn([Example("meh", "good")])


def test_the_median_of_several_raters_stands_and_all_are_kept(learner):
    Path("rated.csv").write_text("text,first,second,third\nfine,1,4,5\npoor,2,,2\n")
    rated = read_examples("rated.csv", label=["first", "second", "third"])
    with pytest.raises(InputError, match=r"kind\W+scale"):
        learner.learn(rated)
    learner.learn(rated, kind="scale")
    fine, poor = learner.task.lessons()
    assert (fine.label, poor.label) == ("4", "2")
    assert {one.metadata["rater"]: one.label for one in learner.task.history(fine.id)} == {
        "first": "1",
        "second": "4",
        "third": "5",
    }
    evaluation = learner.evaluate(rated, strategies=["no_llm"])
    assert (evaluation.strategies["no_llm"].n, evaluation.raters["mae"]) == (2, (3 + 3 + 4) / 5)


def test_the_figures_are_scikit_learns():
    truths, answers = [1, 2, 3, 4, 5, 3, 2], [2, 2, 4, 4, 3, 1, 5]
    kappa = score_metrics(list(zip(truths, answers, strict=True)))["kappa"]
    assert kappa == pytest.approx(cohen_kappa_score(truths, answers, weights="quadratic"))
    pairs = [("ab", "a"), ("c", "bc"), ("", "a"), ("ac", "")]
    sides = [
        MultiLabelBinarizer(classes=list("abc")).fit_transform(side) for side in zip(*pairs, strict=True)
    ]
    assert Tags().metrics([(tuple(truth), tuple(answer)) for truth, answer in pairs], {}) == pytest.approx(
        {f"{how}_f1": f1_score(*sides, average=how) for how in ("micro", "macro")}
    )


def test_tags_work_with_every_strategy_and_through_the_memorys_care(open_learner):
    learner = open_learner(model=tagger)
    assert learner.learn(FILMS).critiques == len(FILMS)
    test = [
        Example("space funny thing", "scifi | Comedy"),
        Example("scary thing", "horror"),
        Example("film1", "(none)"),
    ]
    scores = learner.evaluate(test).to_dict()["strategies"]
    assert {name: score["micro_f1"] for name, score in scores.items()} == dict.fromkeys(scores, 1)
    learner.task.labels.rename("scifi", "a space film")
    assert learner.correct("odd one", "horror, secrettag").label == ("horror", "secrettag")
    assert learner.predict("odd one").label == ("horror", "secrettag")
    assert learner.predict("funny space", strategy="no_llm").label == ("a space film", "comedy")
    assert (
        len(learner.task.lessons(label="horror")) == learner.task.summary().lessons_by_label["horror"] == 13
    )
    with Memory("copy.mentee") as copy:
        copy.import_records(json.loads(json.dumps(list(learner.memory.export()))))
        assert (copy.task().lessons(), copy.check()) == (learner.task.lessons(), [])
    Path("copy.mentee").unlink()
    learner.task.forget(Example("odd one").lesson_id)
    assert files_holding("secrettag") == []


@pytest.mark.parametrize("cell", ["a|b", "a; b", "a, b", '["a", "b"]', "['b', 'a']", "['a' 'b']"])
def test_a_column_that_looks_like_tags_is_never_silently_single_labels(learner, cell):
    examples = [Example("one", cell), Example("two", "a")]
    with pytest.raises(InputError, match=r"kind\W+tags"):
        learner.learn(examples)
    learner.learn(examples, kind="tags")
    assert [lesson.label for lesson in learner.task.lessons()] == [("a", "b"), ("a",)]


def test_a_comma_in_a_label_does_not_make_it_tags(learner):
    learner.learn([Example("one", "Food, drink"), Example("two", "Travel")])
    assert learner.task.summary().task.kind == "labels"


def test_every_answer_can_have_a_reason(open_learner):
    learner = open_learner(model=tagger)
    learner.learn(FILMS)
    assert learner.predict("funny", strategy="EP_CRIT", reasons=True).reason == "Its words."
    assert learner.predict("funny", reasons=True).reason
    assert "like the lesson with 'funny" in learner.predict("funny", strategy="no_llm", reasons=True).reason
    assert learner.predict("funny").reason is None


def test_doubtful_labels_are_refused_for_a_task_that_exists_too(learner):
    Path("guide.toml").write_text("instruction = 'Which genres?'")
    learner.learn(guide="guide.toml")
    with pytest.raises(InputError, match=r"kind\W+tags"):
        learner.learn([Example("one", "a|b")])
    learner.learn([Example("one", "high"), Example("two", "low")])
    with pytest.raises(InputError, match="lowest to highest"):
        learner.learn([Example("one", "high")], kind="scale")


def test_a_limit_keeps_each_inputs_ratings_together(mentee):
    Path("rated.csv").write_text("text,a,b,c\n" + "".join(f"row {at},1,5,5\n" for at in range(10)))
    raters = ["--label=a", "--label=b", "--label=c"]
    mentee("learn", "rated.csv", *raters, "--kind=scale", "--limit=4", "--max-critiques=0")
    assert [row["label"] for row in mentee("memory", "list", "--json").rows] == ["5"] * 4


def test_no_reply_crashes_a_parser_or_yields_a_label_that_is_not_allowed():
    pieces = [
        *'{}[]",:|()\n',
        '{"answer": ',
        '{"action": ',
        "a",
        "b c",
        "3",
        "null",
        "1e999",
        NO_TAGS,
        "Search",
    ]
    rng, allowed, found = random.Random(0), {"a": "a", "b c": "b c", "3": 3}, set()
    for _ in range(20_000):
        reply = "".join(rng.choices(pieces, k=rng.randrange(10)))
        assert read_step(reply, ["Search"], {}).action in (None, "Search")
        for parser in (Choices(allowed), TagChoices(allowed)):
            with suppress(Unusable):
                found.update(tags_of(parser.read(reply)))
    assert found == set(allowed.values())


@pytest.mark.parametrize(
    "scores",
    [
        ["500", "750", "1,000"],
        [500, 750, "1,000"],
        ["500", "750", "1.000"],
        ["500", "750", "1 000"],
        ["1", "1,125", "1,5", "2"],
    ],
    ids=str,
)
def test_a_scale_is_ordered_by_value_however_its_numbers_are_written(open_learner, scores):
    learner = open_learner()
    learner.learn([Example(f"offer {i}", score) for i, score in enumerate(reversed(scores))], kind="scale")
    assert [label.value for label in learner.task.info().labels] == scores
