"""A real PostgreSQL with pgvector on loopback. `make test` installs it; benchmarks use it too."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

PASSWORD = "pw-9f3k-secret"


def programs():
    """Their folder, or None."""
    own = Path(os.environ.get("POSTGRES_BIN") or Path(__file__).parents[1] / ".postgres" / "bin")
    return own if (own / "pg_ctl").exists() else None


class Postgres:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="mentee-pg-"))
        self._as_user, self._bin = {}, programs()
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # The server refuses to be root, and the checkout may be closed to others.
            shutil.chown(self.folder, "nobody")
            self._as_user = {"user": "nobody"}
            if not all(folder.stat().st_mode & 0o001 for folder in self._bin.resolve().parents):
                self._bin = shutil.copytree(self._bin.parent, self.folder / "programs", symlinks=True) / "bin"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "-U", "tester", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N")
        self.start()
        self.sql("CREATE EXTENSION vector")
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        listening = f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=300"
        self._run("pg_ctl", "start", "--wait", "-l", "log", "-o", listening)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "-m", "immediate")

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            found = connection.execute(statement)
            while found.nextset():
                pass
            return found.fetchall() if found.description else None

    def _run(self, program, *arguments):
        command = [self._bin / program, *arguments, "-D", "data"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._as_user)
        assert done.returncode == 0, done.stdout + done.stderr
