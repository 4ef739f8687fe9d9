"""What the agent may do. `PUBLISHED` is SARA as its authors describe it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Behaviour:
    max_steps: int = 8
    free_requests: int = 2
    """Requests for advice that cost no step."""
    advice: bool = True
    use_memory: bool = True
    reflections: bool = True
    searches_bodies: bool = True
    """By words and meaning over titles and bodies, following names. Otherwise by titles' meaning alone."""
    opening_passages: int = 3
    """Found with the question itself, before the first step."""
    passages: int = 1
    """From each search."""
    nudges: int = 1
    """Times that advice is given unasked, when the agent is stuck."""
    gives_up: bool = True
    """The third time that it makes one search, or asks for advice, it must give its best answer."""
    verifies: bool = True
    """Learning replays an episode without the advice, to see whether it changed the outcome."""
    retires: bool = True


OURS = Behaviour()
PUBLISHED = Behaviour(
    searches_bodies=False, opening_passages=0, nudges=0, gives_up=False, verifies=False, retires=False
)
