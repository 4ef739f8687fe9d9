"""Upgrades what is read from a study's run folder. Run folders count their formats by themselves.

Their format 1 meant the first release's models by `local`, and hashed that release's prompts.
"""

from typing import Any

from mentee.memory.migrations.local_specs import LOCAL_EMBEDDER, LOCAL_MODEL, full_model
from mentee.memory.migrations.prompt_hashes import NEWER_TEMPLATES, format_1_templates, template_hash

_ROLES = ("first_model", "critic", "distiller")


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of a run.json in format 2."""
    if record.get("format", 1) != 1:
        return record
    hashes, sittings = dict(record["hashes"]), record.get("sittings", [])
    if hashes.get("prompt task") == template_hash(format_1_templates({})["task"]):
        hashes["prompt task"] = NEWER_TEMPLATES["task"]
    identity = hashes.pop("model local", None)
    if identity not in (None, template_hash("None")):  # The embedder had this name too, and no identity.
        hashes[f"model {LOCAL_MODEL}"] = identity
    has_local = any("local" in sitting["plan"]["models"] for sitting in sittings)
    return record | {
        "format": 2,
        "settings": _with_specs(record["settings"]),
        "hashes": hashes,
        "sittings": [sitting | {"plan": _with_specs(sitting["plan"])} for sitting in sittings],
        "folders": {LOCAL_MODEL: "local"} if has_local else {},
    }


def upgrade_cell(cell: dict[str, Any]) -> dict[str, Any]:
    return cell | {"model": full_model(cell["model"])}


def _with_specs(plan: dict[str, Any]) -> dict[str, Any]:
    full = plan | {role: full_model(plan[role]) for role in _ROLES if role in plan}
    if "models" in plan:
        full["models"] = list(map(full_model, plan["models"]))
    return full | {"embedder": LOCAL_EMBEDDER} if plan.get("embedder") == "local" else full
