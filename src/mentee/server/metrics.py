"""Prometheus metrics. Their labels never hold a user's text."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from mentee.server.service import Service


class Metrics:
    def __init__(self, service: Service) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "mentee_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram("mentee_request_seconds", "Time to answer.", ["route"], registry=registry)
        budget = service.session.models.caller.budget
        for name, meaning, read in (
            ("waiting", "Inputs that are being answered.", lambda: service.waiting),
            ("model_calls", "Since the server started.", lambda: budget.spent.calls),
            ("input_tokens", "Since the server started.", lambda: budget.spent.input_tokens),
            ("output_tokens", "Since the server started.", lambda: budget.spent.output_tokens),
            (
                "cost_dollars",
                "Since the server started; 0 if a price is unknown.",
                lambda: budget.spent.cost or 0,
            ),
        ):
            Gauge(f"mentee_{name}", meaning, registry=registry).set_function(read)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def render(self) -> bytes:
        return generate_latest(self._registry)
