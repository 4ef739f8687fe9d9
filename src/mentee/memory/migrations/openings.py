"""Format 3 gives a long lesson the vector of its opening, where format 2 had the mean of its passages."""

import json

from sqlalchemy import Connection, text

_TOKENS_READ = {"local:multilingual": 128}


def upgrade_memory(connection: Connection) -> None:
    """Drop such vectors, and what was made from them. A hosted embedder's were paid for, and stay."""
    for task in connection.execute(text("SELECT key, settings FROM tasks")).all():
        embedder = json.loads(task.settings).get("embedder") or ""
        if not (
            embedder.startswith(("local", "sentence-transformers:"))
            or ("/" in embedder and ":" not in embedder)
        ):
            continue
        limit, own = _TOKENS_READ.get(embedder, 256), {"task": task.key}
        inputs = text("SELECT key, input FROM lessons WHERE task = :task AND length(input) > 64")
        long = [{"key": key} for key, input in connection.execute(inputs, own) if _tokens(input) > limit]
        if long:
            connection.execute(text("UPDATE lessons SET vector = NULL WHERE key = :key"), long)
            connection.execute(text("DELETE FROM indexes WHERE task = :task"), own)


def _tokens(stored: str) -> int:
    """As format 2 guessed them, with the JSON's own marks, which errs on the safe side."""
    return len(stored) * 2 // 7 + (len(stored.encode(errors="replace")) - len(stored)) * 2 // 3 + 1
