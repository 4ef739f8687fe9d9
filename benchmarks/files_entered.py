"""Lists the source files that one `auto` prediction enters, when the classifier is sure of its answer.

It uses the default model and embedder. The prediction is the second, so that loading is left out.
"""

import sys
import tempfile
import threading
from pathlib import Path

import mentee
from mentee import Example, Learner

PACKAGE = Path(mentee.__file__).parent
THINGS = ("order", "parcel", "lamp", "kettle", "chair", "phone", "jacket", "book", "desk", "camera")
TEXTS = {"billing": "I was charged twice for my {}", "shipping": "My {} has not been delivered yet"}


def main() -> None:
    entered: set[str] = set()

    def note(frame, event, argument):
        if event == "call":
            entered.add(frame.f_code.co_filename)

    threading.setprofile(note)  # The learner starts its own threads.
    sys.setprofile(note)
    examples = [Example(text.format(thing), label) for label, text in TEXTS.items() for thing in THINGS]
    with tempfile.TemporaryDirectory() as folder, Learner(Path(folder, "memory.mentee")) as learner:
        learner.learn(examples, max_critiques=0, probe="local")
        learner.predict("I was charged twice for my bicycle")
        entered.clear()
        answer = learner.predict("I was charged twice for my table")
        files = sorted(Path(name) for name in entered.copy() if name.startswith(str(PACKAGE)))
    if answer.usage.calls:
        sys.exit("The classifier was not sure, so the model was called.")
    print(*(path.relative_to(PACKAGE) for path in files), f"{len(files)} files", sep="\n")


if __name__ == "__main__":
    main()
