import asyncio
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import TICKETS, kind_of, numbered, obedient_reply, text_of

from mentee import Example, InputError

pytestmark = pytest.mark.both_databases

QUESTION = "parcel never came"


def test_every_example_gets_a_first_answer_and_a_critique(taught):
    lesson = taught.task.lesson("t3")
    assert (lesson.label, lesson.first_answer) == ("shipping", "billing")
    assert lesson.critique.correct_answer == "shipping"
    assert lesson.critique.local_reason == "It says My parcel never arrived."
    assert taught.task.summary().critiques == 6


@pytest.mark.parametrize(
    ("strategy", "lessons", "critiques", "guidance"),
    [
        ("zero_shot", False, False, False),
        ("EP_LABEL", True, False, False),
        ("ep_crit", True, True, False),
        ("SEM_CRIT", False, False, True),
        ("Ep+Sem_Crit", True, True, True),
    ],
)
def test_each_strategy_prompts_with_its_own_parts(taught, strategy, lessons, critiques, guidance):
    answer = taught.predict(QUESTION, strategy=strategy)
    prompt = text_of(answer.prompt)
    assert ("Input: My parcel never arrived" in prompt) == lessons
    assert ("Your first answer, billing, was wrong" in prompt) == lessons
    assert ("It says My parcel" in prompt) == critiques
    assert ("Remember My parcel" in prompt) == guidance
    assert (len(answer.lessons), bool(answer.guidance), answer.confidence) == (5 * lessons, guidance, None)
    assert prompt.startswith("Route the ticket.")
    assert prompt.endswith(f"Input: {QUESTION}")


def test_the_nearest_lesson_is_listed_first_and_prompted_last(taught):
    answer = taught.predict(QUESTION, k=2)
    assert (answer.label, answer.lessons[0].user_id) == ("shipping", "t3")
    assert answer.prompt[-3]["content"].endswith("Input: My parcel never arrived")


def test_metadata_and_ids_are_never_prompted(taught, model):
    assert taught.predict(QUESTION).prompt
    assert not any("cedar" in text_of(prompt) or "t4" in text_of(prompt) for prompt in model.prompts)


def test_learning_again_pays_only_for_what_is_new(taught, model):
    model.prompts.clear()
    assert taught.learn(TICKETS).lessons == {"known": 6}
    assert model.prompts == []
    report = taught.learn([*TICKETS, Example("Card declined", "billing")])
    assert (report.lessons["added"], report.critiques) == (1, 1)
    # A first answer and three trials.
    assert Counter(map(kind_of, model.prompts)) == {"answer": 1 + 3, "critique": 1, "distil": 1}


def test_learning_in_two_parts_and_reopening_gives_the_same_prompts(open_learner):
    first = open_learner()
    first.learn(numbered(6))
    first.learn(numbered(6, start=6))
    before = first.predict("about topic1", strategy="EP+SEM_CRIT").prompt
    first.close()
    second = open_learner()
    assert second.task.summary().lessons == 12
    assert second.predict("about topic1", strategy="EP+SEM_CRIT").prompt == before


def test_a_separate_critic_writes_the_critiques_and_the_guidance(open_learner, model):
    def strong(messages):
        return obedient_reply(messages)

    learner = open_learner(critic=strong)
    learner.learn(TICKETS)
    assert Counter(map(kind_of, model.prompts)) == {"answer": 6 * (1 + 3)}
    assert learner.task.lesson("t1").critic == "function:strong"


def test_a_critic_that_restates_another_label_is_asked_once_more(learner, model):
    wrong = json.dumps({"correct_answer": "shipping", "local_reason": "a", "global_reason": "b"})
    model.will("critique", wrong, obedient_reply)
    assert learner.learn(TICKETS[:3]).critiques == 3
    assert len(model.asked("critique")) == 4


def test_after_two_wrong_restatements_the_lesson_is_kept_without_a_critique(learner, model):
    learner.learn(TICKETS[2:])
    model.will(
        "critique", *[json.dumps({"correct_answer": "bug", "local_reason": "a", "global_reason": "b"})] * 2
    )
    assert learner.learn(TICKETS[:1]).unusable_critiques == 1
    assert (learner.task.lesson("t1").label, learner.task.lesson("t1").critique) == ("billing", None)
    model.prompts.clear()
    learner.learn(TICKETS[:1])
    assert model.prompts == []


def test_nothing_is_learned_from_a_cut_off_critique_and_the_next_run_tries_again(learner, model):
    model.will("critique", "<think>Let me see")
    report = learner.learn(TICKETS[:1])
    assert "cut off" in str(report)
    assert (report.can_retry, learner.task.lesson("t1").critique) == (True, None)
    assert learner.learn(TICKETS[:1]).critiques == 1


def test_max_critiques_reaches_every_label_and_running_again_adds_none(learner):
    by_label = sorted(numbered(30), key=lambda example: example.label)
    learner.learn(by_label, max_critiques=3)
    assert sorted(lesson.label for lesson in learner.task.lessons() if lesson.critique) == [
        "label0",
        "label1",
        "label2",
    ]
    assert learner.learn(by_label, max_critiques=3).critiques == 0
    assert learner.learn(by_label, max_critiques=5).critiques == 2


def test_questions_that_differ_only_in_their_options_are_different_lessons(learner):
    ask = "Which film?"
    learner.learn(
        [
            Example(ask, "Alien", ["Alien", "Heat"]),
            Example(ask, "Up", ["Jaws", "Up"]),
            Example(ask, "alien", ["Heat", "Alien"]),
        ]
    )
    assert [lesson.label for lesson in learner.task.lessons()] == ["Alien", "Up"]
    answer = learner.predict(ask, options=["Up", "Cars"], k=1)
    assert (answer.label, answer.lessons[0].label) == ("Up", "Up")
    with pytest.raises(InputError, match="brings its own options"):
        learner.predict(ask)
    with pytest.raises(InputError, match="another task="):
        learner.learn(TICKETS)


def test_inputs_of_several_fields_are_prompted_by_name(learner):
    learner.learn([Example({"subject": "Refund", "body": "Twice charged"}, "billing")])
    answer = learner.predict({"subject": "Hi", "body": "Charged"}, strategy="EP_CRIT")
    assert answer.prompt[-1]["content"].endswith("Input: subject: Hi\nbody: Charged")
    assert learner.learn([Example({"body": "Twice charged", "subject": "Refund"}, "billing")]).lessons == {
        "known": 1
    }


def test_spellings_of_one_label_are_joined_with_a_notice(learner, caplog):
    learner.learn(
        [
            Example("a", "Billing"),
            Example("b", "billing "),
            Example("c", "BILLING"),
            Example("d", "007"),
            Example("e", "7"),
        ]
    )
    assert learner.task.summary().lessons_by_label == {"Billing": 3, "007": 1, "7": 1}
    assert "'Billing' and 'billing' and 'BILLING' as one label" in caplog.text


def test_unlabelled_rows_and_conflicts_are_counted_and_the_last_label_stands(learner, caplog):
    examples = [Example("a", "x"), Example("a", "y"), Example("b"), Example(" ", "x")]
    assert learner.learn(examples).skipped == 2
    assert [given.label for given in learner.task.history(examples[0].lesson_id)] == ["x", "y"]
    assert "1 input was given different labels" in caplog.text
    assert learner.learn(examples).lessons == {"known": 1}


@pytest.mark.parametrize(
    "examples",
    [
        "train.csv",
        [],
        [("text", "label")],
        [Example("no label")],
        [Example("a", "x" * 201)],
        [Example("q", "a", ["a", "b"]), Example("r", "a")],
    ],
)
def test_bad_examples_create_nothing(learner, examples):
    with pytest.raises(InputError):
        learner.learn(examples)
    assert not Path("memory.mentee").exists()


def test_one_learner_serves_threads_and_event_loops_alike(taught):
    async def in_a_notebook():
        many = [answer.label async for answer in taught.apredict_many([QUESTION])]
        return [taught.predict(QUESTION).label, (await taught.apredict(QUESTION)).label, *many]

    with ThreadPoolExecutor(4) as threads:
        labels = [answer.label for answer in threads.map(taught.predict, [QUESTION] * 8)]
    assert labels + asyncio.run(in_a_notebook()) + asyncio.run(in_a_notebook()) == ["shipping"] * 14


def test_an_async_function_can_be_the_model(open_learner):
    async def model(messages):
        return obedient_reply(messages)

    assert asyncio.run(open_learner(model=model).alearn(TICKETS)).critiques == 6


def test_a_function_that_raises_fails_only_its_row(taught, model):
    model.will("answer", obedient_reply, lambda messages: 1 / 0)
    answers = list(taught.predict_many([QUESTION, QUESTION + "!", QUESTION + "?", " "]))
    assert sorted(answer.status for answer in answers[:3]) == ["answered", "answered", "failed"]
    assert (answers[3].id, answers[3].error) == (4, "the input is empty")


def test_predict_many_reads_its_input_as_it_goes(taught):
    read = []
    endless = (read.append(at) or f"ticket {at}" for at in range(10**9))
    answers = taught.predict_many(endless)
    assert [next(answers).id for _ in range(3)] == [1, 2, 3]
    answers.close()
    assert len(read) < 1000


def test_a_closed_learner_says_so(taught):
    taught.close()
    with pytest.raises(InputError, match="closed"):
        taught.predict(QUESTION)


def test_whole_numbers_saved_as_decimals_are_the_same_label(learner):
    learner.learn([Example("a", "1"), Example("b", "1.0"), Example("c", "1.5")])
    assert learner.task.summary().lessons_by_label == {"1": 2, "1.5": 1}


def test_a_repeated_row_without_a_note_keeps_the_note(learner):
    learner.learn([Example("a", "x", note="Because"), Example("a", "x")])
    assert learner.task.lessons()[0].note == "Because"
