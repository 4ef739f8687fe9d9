"""The agent's advisory memory, in which an input is the analysis of a situation and its label is advice."""

from mentee.kinds.labels import Labels


class Advice(Labels):
    name = "advice"
    has_fixed_labels = False
    has_classes = False
    has_raters = False
    metric_names = ()
    holds_advice = True
    masks_labels = True
    input_tokens = None
    converts_to = ()
