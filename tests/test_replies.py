import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mentee import Example


@pytest.fixture
def answer_to(learner, model):
    def ask(labels, *replies):
        learner.learn([Example(f"example {at}", label) for at, label in enumerate(labels)], max_critiques=0)
        model.queued["answer"].clear()
        model.will("answer", *replies)
        return learner.predict("something", strategy="zero_shot")

    return ask


@pytest.mark.parametrize(
    ("labels", "reply", "expected"),
    [
        ([1, 2, 3], '"3"', 3),
        ([1, 2, 3], "3.", 3),
        ([1, 2, 3], '{"answer": 3.0}', 3),
        ([0, 1], "0", 0),
        ([-1, 1], "I would give it -1.", -1),
        ([1, 1.5], "About 1.5, I think", 1.5),
        ([True, False], "True", True),
        ([True, False], '{"answer": false}', False),
        (["007", "7"], "007", "007"),
        (["spam", "not spam"], "I'd say: Not spam.", "not spam"),
        (["spam", "not_spam"], "It is not spam", "not_spam"),
        (["card", "card_arrival"], "**Card arrival**", "card_arrival"),
        (["C", "C++", "C#"], "It is written in C++.", "C++"),
        (["A", "B"], "This is a clear case of B", "B"),
        (["退款", "物流"], "答案是退款。", "退款"),
        (["a", "b"], 'Sure!\n```json\n{"why": "it has a } brace", "answer": "b"}\n```', "b"),
        (["toxic", "clean"], "Is it toxic or clean?\nAnswer: clean", "clean"),
        (["toxic", "clean"], "It could be toxic, hmm</think>clean", "clean"),
        (["toxic", "clean"], '<think>toxic?</think>\n{"Answer": "CLEAN"}', "clean"),
        (["toxic", "clean"], '{"note": "it says </think> toxic", "answer": "clean"}', "clean"),
        (["toxic", "clean"], '<|channel>thought\n{"answer": "toxic"}<channel|>{"answer": "clean"}', "clean"),
        (["toxic", "clean"], '[THINK]{"answer": "toxic"}[/THINK]clean', "clean"),
        (["toxic", "clean"], "<seed:think>toxic</seed:think><answer>clean</answer>", "clean"),
        (["toxic", "clean"], "label: clean, explanation: a toxic one would swear.", "clean"),
        (["toxic", "clean"], '{"answer": "clean", "reason": "no "toxic" word"}', "clean"),
        (["toxic", "clean"], "Clean\n\nNothing in it is rude.", "clean"),
        (["toxic", "clean"], "Answer: clean. Nothing in it is toxic.", "clean"),
        (["toxic", "clean"], "**Answer:**\nclean (no rude word)", "clean"),
        (["toxic", "clean"], "Sure! Based on the text, the category is clean.", "clean"),
        (["toxic", "clean"], '<scratchpad>{"answer": "toxic"}</scratchpad>{"intent": "clean"}', "clean"),
        (["toxic", "clean"], "Nothing in it is toxic.\n\n**Answer:** clean", "clean"),
        (["toxic", "clean"], "It has no toxic word.\nSo it's clean.", "clean"),
        (["Yes. It fits.", "No. It does not."], "The answer is: No. It does not.", "No. It does not."),
    ],
)
def test_the_label_is_found_in_the_users_own_type(answer_to, labels, reply, expected):
    answer = answer_to(labels, reply)
    assert (answer.label, type(answer.label), answer.usage.calls) == (expected, type(expected), 1)


@pytest.mark.parametrize(
    "reply",
    ["yes", "Either toxic or clean.", "", "It is not toxic.", "non-toxic", '{"answer": null}', "intoxicated"],
)
def test_an_unusable_reply_is_repaired_once_and_no_label_is_made_up(answer_to, reply):
    assert answer_to(["toxic", "clean"], reply, "clean").label == "clean"
    answer = answer_to(["toxic", "clean"], reply, reply)
    assert (answer.status, answer.label, answer.usage.calls, answer.reply) == ("unusable", None, 2, reply)
    assert answer.error


@pytest.mark.parametrize(
    ("labels", "reply"),
    [
        (["relevant", "unrelated"], '{"answer": "hardly relevant"}'),
        (["relevant", "unrelated"], "Answer: anything but relevant"),
        (["relevant", "unrelated"], "It is not:\nrelevant"),
        (["relevant", "unrelated"], "Is it relevant?"),
        (["relevant", "unrelated"], "≠ relevant"),
        (["relevant", "unrelated"], "relevant\nunrelated"),
        (["相关", "无关"], "这不是相关"),
        (["passend", "falsch"], "Das ist kaum passend."),
        (["relevant", "unrelated"], "Relevant:\nNo"),
        (["relevant", "unrelated"], "It seems relevant. However, it is not."),
        (["relevant", "unrelated"], "Relevant\nNo wait, I meant unrelated."),
        (["relevant", "unrelated"], "I cannot decide. If it names it, answer: relevant"),
        (["yes", "no"], "No clear answer."),
        (["yes", "no"], "No. I cannot answer that."),
        ([1, 2, 3, 4, 5], "under 3"),
        ([1, 2, 3, 4, 5], "1. The text is too short to rate."),
        (["yes", "no"], "There is no telling."),
        (["yes", "no"], "No, I cannot help with that."),
        (["praise", "other"], "I must decline. Ask me some other thing."),
        ([1, 2, 3, 4, 5], "I will not rate it from 1 to 5."),
        ([1, 2, 3, 4, 5], '{"answer": "3-4"}'),
        ([1, 2, 3, 4, 5], "3 - 4"),
        ([1, 2, 3, 4, 5], "3/10"),
        ([1, 2, 3, 4, 5], "-3"),
    ],
)
def test_a_reply_that_only_mentions_a_label_is_unusable(answer_to, labels, reply):
    assert answer_to(labels, reply, reply).status == "unusable"


def test_thinking_that_never_ends_is_a_cut_off(answer_to):
    answer = answer_to(["toxic", "clean"], "<think>It looks toxic")
    assert (answer.status, answer.label, answer.is_cut_off) == ("unusable", None, True)


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from(['{"', "answer", '":', "}", "[", '"', "red", "</think>", "\n", "\ud800", "1e999"])
        | st.text(max_size=4)
    )
)
def test_any_reply_gives_a_label_that_it_names_or_none(answer_to, parts):
    reply = "".join(parts)
    answer = answer_to(["red", "green"], reply, reply)
    assert answer.label is None or answer.label in reply.lower()
