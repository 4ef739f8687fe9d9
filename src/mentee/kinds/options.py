"""Multiple choice: each question brings its own options, and the answer is one of them."""

from collections.abc import Sequence

from mentee.example import Example
from mentee.kinds.labels import Labels


class Options(Labels):
    name = "options"
    has_fixed_labels = False
    has_classes = False
    has_raters = False
    metric_names = ()
    has_options = True
    converts_to = ()
    lead = "Answer: "
    can_self_train = False

    def is_implied_by(self, examples: Sequence[Example]) -> bool:
        return bool(examples and examples[0].options)
