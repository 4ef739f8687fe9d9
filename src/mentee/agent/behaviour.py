"""What the agent may do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Behaviour:
    """The switches and limits of the agent's loop.

    Without `additions`, the agent is SARA as its authors describe it. With them:

    - It searches titles and bodies by words and meaning, following names, and begins with the question
      itself. SARA searches only the meaning of titles.
    - It gets advice unasked, once, if it is stuck or unsure of its answer.
    - It must answer once it has taken one step, or asked for advice, three times. The embedded model is
      advised only once, and must answer when its draft stops changing.
    - It is shown the task's guidance, and advice that keeps hurting is no longer offered.
    - Learning replays an episode without the advice, to see if the outcome changes. The advisor takes over
      an episode that failed. The steps of each success are kept, and shown with similar questions.
    - It answers a person in sentences, or says that it found nothing.

    Attributes:
        max_steps: The most steps for one question.
        advice: Whether there is an advisor.
        use_memory: Whether stored advice and episodes are shown.
        reflections: Whether stored advice is shown with its reflection.
        corrections: Whether the agent is shown a person's correction of the question.
    """

    additions: bool = True
    max_steps: int = 8
    advice: bool = True
    use_memory: bool = True
    reflections: bool = True
    corrections: bool = True
