"""What was learned as one fixed prompt, for a program that does not use mentee."""

from collections.abc import Sequence

from mentee.core.prompts import Templates
from mentee.core.retrieval import TaskView
from mentee.example import Example
from mentee.learner.prompts import Prompter
from mentee.learner.strategies import strategy_named
from mentee.memory.records import Lesson
from mentee.models.functions import FunctionModel
from mentee.models.request import Message
from mentee.util.sampling import spread_sample


def portable_prompt(templates: Templates, view: TaskView, lessons: Sequence[Lesson], k: int) -> list[Message]:
    """With no search to choose the lessons, they are spread over the labels."""
    any_chat_model = FunctionModel(lambda messages: "")
    prompter = Prompter(templates, view.task, any_chat_model, strategy_named("EP+SEM_CRIT"), view.rules)
    candidates = [lesson for lesson in lessons if lesson.critique] or lessons
    chosen = spread_sample(candidates, k, lambda lesson: None if lesson.options else lesson.label)
    blank = Example("{input}", options=["{option 1}", "{option 2}"] if view.task.kind == "options" else None)
    return list(prompter.build(blank, chosen).request.messages)
