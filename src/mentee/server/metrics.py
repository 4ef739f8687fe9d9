"""What `/metrics` gives Prometheus: requests, spending, and each task's answers."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from sqlalchemy import Connection

from mentee.example import label_text
from mentee.memory import tasks
from mentee.prediction.prediction import Prediction
from mentee.server.recorder import listed_labels
from mentee.server.service import Service
from mentee.task import Task

_CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
_SINCE_THE_START = "Since the server started."


class Metrics:
    def __init__(self, service: Service) -> None:
        self._store = service.store
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"mentee_{name}", meaning, labels, registry=registry)

        self._requests = counter("requests", "Requests answered.", "route", "status")
        self._seconds = Histogram("mentee_request_seconds", "Time to answer.", ["route"], registry=registry)
        self._answers = counter("answers", "Inputs served.", "task", "status")
        self._labels = counter("labels", "Answers with this label or tag.", "task", "label")
        self._unfamiliar = counter("unfamiliar_inputs", "Inputs unlike every lesson.", "task")
        self._confidence = Histogram(
            "mentee_confidence", "Of each answer.", ["task"], registry=registry, buckets=_CONFIDENCES
        )
        self._seen: set[tuple[str, str]] = set()
        budget = service.session.models.caller.budget
        for name, meaning, read in (
            ("waiting", "Inputs that are being answered.", lambda: service.waiting),
            ("model_calls", _SINCE_THE_START, lambda: budget.spent.calls),
            ("input_tokens", _SINCE_THE_START, lambda: budget.spent.input_tokens),
            ("output_tokens", _SINCE_THE_START, lambda: budget.spent.output_tokens),
            ("cost_dollars", f"{_SINCE_THE_START} 0 if a price is unknown.", lambda: budget.spent.cost or 0),
        ):
            Gauge(f"mentee_{name}", meaning, registry=registry).set_function(read)
        service.recorder.on_serve = self._observe_answer

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    async def render(self) -> bytes:
        """A label that has been forgotten is left out."""
        if self._seen:
            for series in await self._store.read(_lost, set(self._seen)) & self._seen:
                self._labels.remove(*series)
                self._seen.remove(series)
        return generate_latest(self._registry)

    def _observe_answer(self, task: Task, prediction: Prediction) -> None:
        self._answers.labels(task.name, prediction.status).inc()
        self._unfamiliar.labels(task.name).inc(prediction.unfamiliar)
        if prediction.confidence is not None:
            self._confidence.labels(task.name).observe(prediction.confidence)
        for label in map(label_text, listed_labels(task, prediction)):
            self._labels.labels(task.name, label).inc()
            self._seen.add((task.name, label))


def _lost(connection: Connection, seen: set[tuple[str, str]]) -> set[tuple[str, str]]:
    known = {name: tasks.find(connection, name) for name in {name for name, _ in seen}}
    return {(name, label) for name, label in seen if not ((task := known[name]) and task.label_for(label))}
