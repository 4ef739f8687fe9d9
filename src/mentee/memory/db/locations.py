"""Opens the database at a path or URL. No message here repeats a URL, since it may hold a password."""

import os
import re
from importlib.util import find_spec

from mentee.errors import InputError, missing_extra
from mentee.memory.db.base import Database
from mentee.memory.db.sqlite import SqliteDatabase

_POSTGRES = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?://", re.I)


def database_at(location: str | os.PathLike[str]) -> Database:
    text = os.fspath(location)
    if scheme := _POSTGRES.match(text):
        if not find_spec("psycopg"):
            raise missing_extra("A memory in PostgreSQL", "postgres")
        from mentee.memory.db.postgres import PostgresDatabase

        return PostgresDatabase(f"postgresql://{text[scheme.end() :].strip()}")
    if re.search(r"://|^postgres\w*:|(^|\s)(host|dbname|password)=\S*(\s|$)(?<!\.mentee)", text):
        raise InputError("A memory is a file's path, or a URL such as postgresql://USER@HOST/DATABASE.")
    return SqliteDatabase(location)
