"""What `local` stood for wherever formats 1 and 2 stored it: the defaults of the first release."""

from typing import Any

Record = dict[str, Any]

LOCAL_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
LOCAL_EMBEDDER = "local:minilm"


def full_model(spec: Any) -> Any:
    return LOCAL_MODEL if isinstance(spec, str) and spec.strip().lower() == "local" else spec


def with_specs(record: Record) -> Record:
    """Write out the model or the critic that a record names."""
    return record | {name: full_model(record[name]) for name in ("model", "critic") if name in record}


def full_settings(settings: Record, kind: str | None) -> Record:
    full = with_specs(settings)
    if settings.get("embedder") == "local":
        full["embedder"] = LOCAL_EMBEDDER
        if kind != "advice":  # A task that format 1 taught without a model kept that release's default.
            full["model"] = full.get("model") or LOCAL_MODEL
    return full


def upgrade_estimator(state: Record) -> Record:
    """Write out a pickled estimator's parameters, where its task shows that `local` had its old meaning."""
    header: Record = next((record for record in state.get("records", ()) if record["kind"] == "task"), {})
    if header.get("format", 3) >= 3:
        return state
    meant = full_settings(header["settings"], header["task_kind"])
    upgraded = with_specs(state) if meant["model"] == LOCAL_MODEL else dict(state)
    if state["embedder"] == "local" and meant["embedder"] == LOCAL_EMBEDDER:
        upgraded["embedder"] = LOCAL_EMBEDDER
    return upgraded
