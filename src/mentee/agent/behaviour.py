"""What the agent may do. `PUBLISHED` is SARA as its authors describe it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Behaviour:
    """The switches and limits of the agent's loop.

    Attributes:
        max_steps: The most steps for one question.
        free_requests: The number of requests for advice that cost no step.
        advice: Whether there is an advisor.
        use_memory: Whether the advisor is shown stored advice.
        reflections: Whether stored advice is shown with its reflection.
        searches_bodies: Whether to search titles and bodies by words and meaning, following names.
            Otherwise only the meaning of titles is searched.
        opening_passages: The number of passages found with the question itself, before the first step.
        passages: The number of passages from each search.
        nudges: How often advice is given unasked, when the agent is stuck.
        gives_up: Whether it must answer once it has made one search, or asked for advice, three times.
            The embedded model is then also advised only once, and must answer when its draft stops changing.
        verifies: Whether learning replays an episode without the advice, to see if the outcome changes.
        retires: Whether advice that keeps hurting is no longer offered.
        corrections: Whether the agent is shown a person's correction of the question.
        rules: Whether it is shown the task's guidance.
        looks_back: Whether learning has the advisor write advice for an episode that failed.
        keeps_examples: Whether learning stores its questions, with critiques of the wrong answers.
        examples: Whether the agent is shown the most similar of those.
        learned_rules: Whether it is shown the rules that were distilled from those critiques.
        min_confidence: Below this probability of its answer, it gets advice unasked.
    """

    max_steps: int = 8
    free_requests: int = 2
    advice: bool = True
    use_memory: bool = True
    reflections: bool = True
    searches_bodies: bool = True
    opening_passages: int = 3
    passages: int = 1
    nudges: int = 1
    gives_up: bool = True
    verifies: bool = True
    retires: bool = True
    corrections: bool = True
    rules: bool = True
    looks_back: bool = True
    keeps_examples: bool = True
    examples: bool = False
    learned_rules: bool = False
    min_confidence: float = 0.7


OURS = Behaviour()
PUBLISHED = Behaviour(
    searches_bodies=False,
    opening_passages=0,
    nudges=0,
    gives_up=False,
    verifies=False,
    retires=False,
    corrections=False,
    rules=False,
    looks_back=False,
    keeps_examples=False,
    min_confidence=0,
)
