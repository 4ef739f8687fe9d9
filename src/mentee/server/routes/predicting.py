"""Routes that answer: predictions, and the agent."""

from typing import Any

import pydantic
from fastapi import APIRouter, Request

from mentee.learner.options import PredictConfig
from mentee.server.guard import Json
from mentee.server.routes.common import Body, MayPredict, MayRead, Question, allow
from mentee.server.service import Service
from mentee.server.settings import LONGEST_BATCH, Scope

router = APIRouter(tags=["answer"])


class How(Body):
    strategy: str | None = pydantic.Field(None, description="By default, the server's.")
    k: int = pydantic.Field(5, ge=0, le=50)
    min_confidence: float | None = pydantic.Field(None, ge=0, le=1)
    target_accuracy: float | None = pydantic.Field(None, ge=0, le=1)
    reasons: bool = False
    explain: bool = pydantic.Field(False, description="Adds the lessons, the guidance and the prompt.")


class One(Question, How):
    pass


class Many(How):
    inputs: list[str | Question] = pydantic.Field(max_length=LONGEST_BATCH)


class Passage(Body):
    title: str = ""
    text: str


class Asking(Body):
    question: str
    passages: list[Passage] = pydantic.Field(
        [], max_length=1000, description="By default, the server's documents."
    )


@router.post("/tasks/{task}/predict")
async def predict(task: str, body: One, service: MayPredict, request: Request) -> Json:
    """Answers with the keys of `mentee predict --json`, and an `answer_id` for feedback."""
    return Json((await _answers(service, request, task, [body], body))[0])


@router.post("/tasks/{task}/predict-many")
async def predict_many(task: str, body: Many, service: MayPredict, request: Request) -> Json:
    questions = [Question(input=one) if isinstance(one, str) else one for one in body.inputs]
    return Json({"predictions": await _answers(service, request, task, questions, body)})


@router.post("/agent/ask")
async def ask(body: Asking, service: MayRead) -> Json:
    episode = await service.ask(body.question, [(one.title, one.text) for one in body.passages])
    return Json({"answer": episode.answer} | episode.to_dict())


async def _answers(
    service: Service, request: Request, task: str, questions: list[Question], how: How
) -> list[dict[str, Any]]:
    if how.explain or how.reasons:  # Both quote lessons.
        allow(request, Scope.READ)
    config = PredictConfig.of(
        how.strategy or service.settings.strategy, how.k, how.min_confidence, how.target_accuracy, how.reasons
    )
    answers = []
    for number, (id, prediction) in enumerate(
        await service.predict(task, [one.example() for one in questions], config), 1
    ):
        answer = prediction.to_dict(how.explain) | {
            "answer_id": id,
            "id": number if prediction.id is None else prediction.id,
        }
        if request.scope["access"] < Scope.READ:
            answer |= {"lessons": [], "notice": None}
            answer["error"] = (
                "the model's reply was of no use" if prediction.status == "unusable" else answer["error"]
            )
        answers.append(answer)
    return answers
