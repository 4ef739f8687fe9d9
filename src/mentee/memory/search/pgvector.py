"""The approximate index in PostgreSQL: pgvector's HNSW graph, one for each large task.

A graph of its own means that no filter by task can cost a search its true neighbours.
"""

import json
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, text

from mentee.memory.db.base import Database
from mentee.memory.db.postgres import PostgresDatabase, drop_unused_graphs
from mentee.memory.search.ann import AnnIndex, register
from mentee.task import Task

_SEARCH_WIDTH = 100
_MAX_SEARCH_WIDTH = 1000
_MAX_BUILD_MEGABYTES = 2048


class HnswIndex(AnnIndex):
    max_dimensions = 4000

    @classmethod
    def start(cls, database: Database, task: Task, size: int, dimensions: int) -> None:
        with database.write() as connection:
            register(connection, task, size, {"dimensions": dimensions})

    @property
    def batch_size(self) -> int:
        return 50 if self.entry.is_ready else 10_000  # Joining a graph takes a few milliseconds a lesson.

    @property
    def _name(self) -> str:
        return f"graph_{self.entry.key}"

    @property
    def _type(self) -> str:
        return f"halfvec({int(self.entry.about['dimensions'])})"

    def add(self, connection: Connection, keys: Sequence[int], vectors: NDArray[np.float32]) -> None:
        driver, header = connection.connection.driver_connection, struct.pack(">HH", vectors.shape[1], 0)
        assert driver
        with driver.cursor() as cursor, cursor.copy("COPY points FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["int8", "int8", "bytea"])
            for key, vector in zip(keys, vectors.astype(">f2"), strict=True):
                copy.write_row((self.entry.key, key, header + vector.tobytes()))

    def finish(self, database: Database, task: Task) -> dict[str, Any] | None:
        assert isinstance(database, PostgresDatabase)
        # A graph that does not fit the memory for building it takes many times as long.
        megabytes = 64 + self.entry.built_for * (2 * self.entry.about["dimensions"] + 1000) // 2**20
        with database.outside_a_transaction() as connection:
            lock = f"SELECT pg_try_advisory_lock('points'::regclass::oid::int, {self.entry.key})"
            if connection.execute(lock.encode()).fetchone() != (True,):
                return None
            if connection.execute(self._validity_query.encode()).fetchone() != (True,):
                for statement in (
                    f"SET maintenance_work_mem = '{min(megabytes, _MAX_BUILD_MEGABYTES)}MB'",
                    "SET max_parallel_maintenance_workers = 0",  # Containers lack their shared memory.
                    f"DROP INDEX CONCURRENTLY IF EXISTS {self._name}",
                    f"CREATE INDEX CONCURRENTLY {self._name} ON points"
                    f" USING hnsw ((vector::{self._type}) halfvec_ip_ops) WHERE search = {self.entry.key}",
                    "ANALYZE points, lessons",
                ):
                    connection.execute(statement.encode())
            drop_unused_graphs(connection)
        return self.entry.about

    @property
    def _validity_query(self) -> str:
        return f"SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('{self._name}')"

    def exists(self, connection: Connection) -> bool:
        return bool(connection.exec_driver_sql(self._validity_query).scalar())

    def candidates(self, connection: Connection, vectors: NDArray[np.float32], count: int) -> list[list[int]]:
        width = min(max(_SEARCH_WIDTH, 2 * count), _MAX_SEARCH_WIDTH)
        connection.exec_driver_sql(  # Deleted points stay a while, and the scan must go past them.
            f"SET LOCAL hnsw.ef_search = {width}; SET LOCAL hnsw.iterative_scan = relaxed_order;"
            " SET LOCAL enable_seqscan = off"
        )
        nearest = text(
            f"SELECT lesson FROM points WHERE search = {self.entry.key}"
            f" ORDER BY vector::{self._type} <#> CAST(:vector AS {self._type}) LIMIT {count}"
        )
        written = map(json.dumps, vectors.astype(float).round(5).tolist())
        return [list(connection.scalars(nearest, {"vector": vector})) for vector in written]
