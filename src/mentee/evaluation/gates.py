"""Lower bounds on an evaluation's scores, such as `recall:fraud` of at least 0.9."""

from dataclasses import dataclass

from mentee.errors import InputError
from mentee.evaluation.metrics import Score
from mentee.kinds import kind_of
from mentee.kinds.choice import ListedKind
from mentee.task import Task
from mentee.util.text import excerpt

_OF_A_LABEL = ("precision", "recall", "f1")
# A lower bound makes no sense for an error.
_LOWER_IS_BETTER = ("mae",)


@dataclass(frozen=True)
class Gate:
    metric: str
    """A figure's name, followed by a colon and a label if it is that label's."""
    minimum: float | None

    def check_fits(self, task: Task) -> None:
        """Refuse a metric that no evaluation of this task has."""
        kind = kind_of(task)
        name, colon, label = self.metric.partition(":")
        if colon and name in (*_OF_A_LABEL, "accuracy") and task.fields:
            fields = [field.name for field in task.fields]
            if label not in fields:
                listed = excerpt(", ".join(fields), 300)
                raise InputError(f"Task '{task.name}' has no field '{excerpt(label)}'.", f"It has: {listed}.")
        elif colon and name in _OF_A_LABEL and isinstance(kind, ListedKind):
            if not task.label_for(label):
                meant = kind.meant_by(task, label)
                names = excerpt(", ".join(known.name for known in task.labels), 300)
                remedy = f"Did you mean '{meant.name}'?" if meant else f"Its labels are: {names}."
                raise InputError(f"Task '{task.name}' has no label '{excerpt(label)}' for --metric.", remedy)
        elif self.metric not in (
            known := [each for each in kind.figure_names(task) if each not in _LOWER_IS_BETTER]
        ):
            of_a_label = "For one label, write recall:LABEL, precision:LABEL or f1:LABEL. "
            raise InputError(
                f"A task of {task.kind} has no figure '{self.metric}'.",
                f"{of_a_label if task.labels else ''}Choose --metric from: {', '.join(known)}.",
            )

    def value(self, task: Task, score: Score) -> float | None:
        """The figure in this score, or None if no test row bears on it."""
        name, colon, label = self.metric.partition(":")
        if colon and task.fields:
            return score.fields.get(label, {}).get(name)
        if colon:
            return getattr(score.per_label.get(task.spelt(label)), name, None)
        return {"accuracy": score.accuracy, "macro_f1": score.macro_f1, **score.figures}.get(name)

    def failure(self, task: Task, strategy: str, score: Score) -> str | None:
        """Why the score does not pass, if it does not."""
        value = self.value(task, score)
        if self.minimum is None or (value or 0) >= self.minimum:
            return None
        found = "undefined on these rows" if value is None else f"{value:.3f}"
        return (
            f"Below the threshold: the {self.metric} of {strategy} is {found}, and --fail-under "
            f"asks for {self.minimum:g}."
        )
