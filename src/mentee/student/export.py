"""Writes a student as one ONNX file, which holds its tokenizer, its labels and a model card."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from mentee.classifier.student import PAIR_FACTOR, Head
from mentee.models.embedders.convert import GraphBuilder
from mentee.models.embedders.local import Encoder
from mentee.prediction.student import Student
from mentee.student.report import StudentReport
from mentee.task import Task


def exported(student: Student, task: Task, encoder: Encoder) -> bytes:
    """A model from `input_ids` and `attention_mask` to `probabilities`. The encoder must be started."""
    model = onnx.load(encoder.model_path)
    _add_head(model, student.head)
    metadata = {
        "tokenizer": json.dumps(_whole_tokenizer(encoder), ensure_ascii=False),
        "labels": json.dumps(student.info.labels),
        "masks": json.dumps(list(task.settings.mask)),
        "model_card": _model_card(student, task, encoder),
    }
    helper.set_model_props(model, metadata)
    return bytes(model.SerializeToString())


def _add_head(model: onnx.ModelProto, head: Head) -> None:
    """The same sums as `Head.tables`."""
    op, states = GraphBuilder(model).op, model.graph.output.pop().name
    along_tokens = np.array([1])

    def floats(values: str | np.ndarray) -> str:
        return op("Cast", values, to=TensorProto.FLOAT)

    def total(values: str, mask: str) -> str:
        weighted = op("Mul", values, op("Unsqueeze", mask, np.array([2])))
        return op("ReduceSum", weighted, along_tokens, keepdims=0)

    def part(values: str, start: int, end: int) -> str:
        return op("Slice", values, np.array([start]), np.array([end]), along_tokens)

    mask, last = floats("attention_mask"), np.iinfo(np.int32).max
    vector = op("LpNormalization", total(states, mask), axis=1)
    pairs = op("Add", op("Mul", part("input_ids", 0, -1), np.array(PAIR_FACTOR)), part("input_ids", 1, last))
    buckets = op("Mod", op("Concat", "input_ids", pairs, axis=1), np.array(len(head.wording)))
    present = op("Concat", mask, op("Mul", part(mask, 0, -1), part(mask, 1, last)), axis=1)
    wording = total(floats(op("Gather", head.wording, buckets)), present)
    wording = op("Div", wording, op("Sqrt", op("ReduceSum", mask, along_tokens)))
    logits = op("Add", op("Add", op("MatMul", vector, floats(head.meaning)), wording), head.offset)
    op("Sigmoid" if head.is_binary else "Softmax", logits)
    model.graph.node[-1].output[0] = "probabilities"
    shape: list[str | int] = ["texts", len(head.offset)]
    model.graph.output.append(helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, shape))


def _whole_tokenizer(encoder: Encoder) -> Any:
    """The encoder's tokenizer, which then adds the prefix, cuts a long text and pads a batch by itself."""
    tokenizer = json.loads(encoder.tokenizer_path.read_bytes())
    names = {id: token for token, id in tokenizer["model"]["vocab"].items()}
    *opening, _ = encoder.tokenize([""])[0]
    tokenizer["post_processor"]["special_tokens"]["[CLS]"] |= {
        "ids": opening,
        "tokens": [names[id] for id in opening],
    }
    cutting = {"max_length": encoder.info.max_tokens, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": "BatchLongest", "pad_id": 0, "pad_type_id": 0, "pad_token": names[0]}
    tokenizer["truncation"] = cutting | {"direction": "Right"}
    tokenizer["padding"] = padding | {"direction": "Right", "pad_to_multiple_of": None}
    return tokenizer


def _model_card(student: Student, task: Task, encoder: Encoder) -> str:
    settings = task.settings
    fields = settings.embedded_fields or settings.input_columns
    text = "the text itself"
    if len(settings.input_columns) > 1:
        text = f"a line 'NAME: VALUE' for each of the fields {json.dumps(list(fields))}"
    masks = "none"
    if settings.mask:
        masks = (
            f"{json.dumps(list(settings.mask))}. It learned from masked text, so replace each such value "
            "with the mask's name in capitals and brackets, such as [EMAIL], before tokenizing"
        )
    choice = "the label with the highest probability"
    if student.head.is_binary:
        choice = "each label above 0.5" + ", or else the likeliest" * student.info.always_has_a_tag
    elif task.kind == "scale":
        choice = "the median: the first label at which the probabilities add up to 0.5"
    return "\n".join(
        [
            f"A student of the mentee task '{task.name}', at revision {student.version.revision}: "
            f"{encoder.info.repository} (MIT licence, made for English) with a linear head.",
            f"Input: {text}. It reads the first {encoder.info.max_tokens} tokens.",
            f"Masks to apply: {masks}.",
            f"Output: a probability for each of the labels, in their order. The answer is {choice}.",
            *StudentReport.of(student.info).figures(),
            "It knows nothing of later corrections, rules or forgetting.",
        ]
    )
