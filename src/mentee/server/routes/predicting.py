"""Routes that answer: predictions, and the agent."""

from typing import Any

import pydantic
from fastapi import APIRouter, Request

from mentee.messages import collecting_notices
from mentee.prediction.options import PredictConfig
from mentee.prediction.prompts import DEFAULT_K
from mentee.prediction.recall import DEFAULT_TOKENS
from mentee.server.guard import Json
from mentee.server.routes.common import Body, MayPredict, MayRead, Question, allow, with_notices
from mentee.server.service import Service
from mentee.server.settings import MAX_BATCH_INPUTS, Scope

router = APIRouter(tags=["answer"])


class PredictOptions(Body):
    strategy: str | None = pydantic.Field(None, description="By default, the server's.")
    k: int = pydantic.Field(5, ge=0, le=50)
    min_confidence: float | None = pydantic.Field(None, ge=0, le=1)
    target_accuracy: float | None = pydantic.Field(None, ge=0, le=1)
    reasons: bool = False
    explain: bool = pydantic.Field(
        False, description="Adds the lessons, their influences, the guidance and the prompt."
    )


class PredictRequest(Question, PredictOptions):
    pass


class PredictManyRequest(PredictOptions):
    inputs: list[str | Question] = pydantic.Field(max_length=MAX_BATCH_INPUTS)


class RecallRequest(Question):
    k: int = pydantic.Field(DEFAULT_K, ge=0, le=50, description="The most lessons.")
    max_tokens: int = pydantic.Field(DEFAULT_TOKENS, ge=1, le=1_000_000)


class Passage(Body):
    title: str = ""
    text: str


class AskRequest(Body):
    question: str
    passages: list[Passage] = pydantic.Field(
        [], max_length=1000, description="By default, the server's documents."
    )

    @property
    def context(self) -> list[tuple[str, str]]:
        return [(each.title, each.text) for each in self.passages]


@router.post("/tasks/{task}/predict")
async def predict(task: str, body: PredictRequest, service: MayPredict, request: Request) -> Json:
    """Answers with the keys of `mentee predict --json`, and an `answer_id` for feedback."""
    return Json((await _answers(service, request, task, [body], body))[0])


@router.post("/tasks/{task}/predict-many")
async def predict_many(task: str, body: PredictManyRequest, service: MayPredict, request: Request) -> Json:
    questions = [Question(input=item) if isinstance(item, str) else item for item in body.inputs]
    return Json({"predictions": await _answers(service, request, task, questions, body)})


@router.post("/tasks/{task}/recall")
async def recall(task: str, body: RecallRequest, service: MayRead) -> Json:
    """The rules and related lessons for an input, as `text` and as `messages`, for a call of your own."""
    return Json((await service.recall(task, body.example(), body.k, body.max_tokens)).to_dict())


@router.post("/agent/ask")
async def ask(body: AskRequest, service: MayRead) -> Json:
    with collecting_notices(private=True) as notices:
        episode = await service.ask(body.question, body.context)
    return with_notices({"answer": episode.answer} | episode.to_dict(surface="client"), notices)


async def _answers(
    service: Service, request: Request, task: str, questions: list[Question], options: PredictOptions
) -> list[dict[str, Any]]:
    if options.explain or options.reasons:  # Both quote lessons.
        allow(request, Scope.READ)
    how: Any = options.model_dump(include=set(PredictOptions.model_fields))
    config = PredictConfig.of(**how | {"strategy": options.strategy or service.settings.strategy})
    predictions = await service.predict(task, [question.example() for question in questions], config)
    answers = []
    for number, (id, prediction) in enumerate(predictions, 1):
        answer = prediction.to_dict(options.explain, "client")
        answer |= {"answer_id": id, "id": number if prediction.id is None else prediction.id}
        if request.scope["access"] < Scope.READ:  # A notice or an unusable reply may quote a lesson.
            answer |= {"lessons": [], "notice": None}
            if prediction.status == "unusable":
                answer["error"] = "the model's reply was of no use"
        answers.append(answer)
    return answers
