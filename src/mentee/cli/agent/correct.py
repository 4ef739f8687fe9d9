"""`mentee agent correct`."""

from typing import Annotated

from mentee.cli import options as flag
from mentee.cli.agent.opening import AgentFlags, open_agent
from mentee.cli.expansion import Only, with_flag_groups
from mentee.cli.printing import say_json, say_lesson


@with_flag_groups
def correct(
    *,
    question: Annotated[str, flag.text_argument("QUESTION", "The question that was answered wrongly.")],
    to: Annotated[str, flag.text_option("--to", "ANSWER", "The right answer.")],
    note: Annotated[str | None, flag.text_option("--note", "TEXT", "Why. The agent reads it too.")] = None,
    author: Annotated[
        str | None, flag.text_option("--author", "NAME", "Kept in the correction's history.")
    ] = None,
    metadata: Annotated[
        list[str] | None,
        flag.text_option("--metadata", "NAME=VALUE", "To find or forget it by later. Repeatable."),
    ] = None,
    mask: flag.Mask = None,
    flags: Annotated[AgentFlags, Only("memory", "task", "embedder", "trust_remote_code")],
    as_json: flag.Json = False,
) -> None:
    """Give a question its right answer.

    It is saved at once, with no call. 'mentee memory' lists, exports and forgets it, with --task advice.
    """
    with open_agent(flags, expects_calls=False) as agent:
        lesson = agent.correct(
            question, to, note=note, author=author, metadata=flag.pairs(metadata), mask=mask or ()
        )
    if as_json:
        say_json(lesson.to_dict())
    else:
        say_lesson(lesson)
