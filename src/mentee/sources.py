"""What a prompt drew on, and when. Journals need both to keep out what has been forgotten."""

import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sources:
    lessons: tuple[int, ...] = ()
    read_at: float = field(default_factory=time.time)
