"""Runs every example in the docs, in order, and compares what it prints. The default models are stand-ins.

A block fenced as `output` shows what the block before it prints, with `...` for anything that is left out.
Fenced as `output figures-vary`, its figures are not compared. In Python, a literal in the comment on an
expression is its value. All that a page prints is also compared with its file in `recorded/docs/`.

With DOCS_OF=FOLDER, the examples are those of another checkout, such as the last release.
"""

import ast
import asyncio
import doctest
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from tempfile import mkdtemp

import docs_setting
import pytest
import reference
import typer.main
from batch_stand_in import BatchStandIn
from mcp import Client, StdioServerParameters
from openai import OpenAI
from recordings import HINT, assert_recorded
from shard_helpers import only_loopback

from mentee import Learner
from mentee.cli import build
from mentee.models.registry import Resolver
from mentee.parallel.ray_executor import ray_at

ROOT = Path(__file__).parents[1]
DOCS = Path(os.environ.get("DOCS_OF", ROOT)).resolve()
PAGES = [DOCS / "README.md", DOCS / "CONTRIBUTING.md", *sorted(DOCS.glob("docs/*.md"))]
QUESTION = "Where is my parcel?"
KEYS = b"1\n" * 20 + b"q\n"
VARYING = {
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.+Z]*": "<time>",
    r"about [\d,]+ rows a second": "<speed>",
    r"answer-[\w-]+": "answer-<id>",
    r"postgresql://\S+": "<database>",
    r"(\d/\d+) +\d+\.\d\d$": r"\1  <seconds>",
    r"(?<=revision )\d+|\d+(?=%)": "<n>",
    r"(?<=\.\d{3})\d+| +$": "",
    r"^([^$\n].{139}).+": r"\1…",
}


def blocks(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(.*?)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.fixture
def server(monkeypatch):
    """A provider on loopback, which also answers in place of the embedded models."""

    def stand_in_for(role, hosted):
        resolve = getattr(Resolver, role)

        def resolved(self, spec, *others, **options):
            is_embedded = str(spec).startswith("local") and spec != docs_setting.SMALL_MODEL
            return resolve(self, hosted if is_embedded else spec, *others, **options)

        monkeypatch.setattr(Resolver, role, resolved)

    stand_in_for("model", "openai:gpt-6-luna")
    stand_in_for("embedder", "openai:text-embedding-3-small")
    with BatchStandIn() as stand_in:
        monkeypatch.setenv("OPENAI_BASE_URL", stand_in.url)
        monkeypatch.setenv("LOGNAME", "reader")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("LANGSMITH_TRACING", "false")
        stand_in.decide = docs_setting.reply_to
        yield stand_in


class Reader:
    """Does what a page's blocks say. What they print goes to standard output."""

    def __init__(self, fixture, examples):
        self.fixture, self.names = fixture, docs_setting.given_names(examples)
        self.served = self.answer_id = None

    def close(self):
        for opened in self.names.values():
            if isinstance(opened, Learner | OpenAI):
                opened.close()
        if "Agent" in self.names and self.names["Agent"].__module__.startswith("pydantic_ai"):
            loop = asyncio.get_event_loop()  # `run_sync` leaves it open, with its connections.
            loop.run_until_complete(self.names["agent"].model.client.close())
            loop.close()
            asyncio.set_event_loop(None)

    def follow(self, language, text):
        if language == "text":  # As earlier docs fence some examples.
            language = "sh" if re.search("^mentee ", text, re.M) else "python"
        getattr(self, language)(docs_setting.adapted(text))

    def toml(self, text):
        is_guide = bool({"labels", "input_formats"} & tomllib.loads(text).keys())
        Path("news.toml" if is_guide else "mentee.toml").write_text(text)
        usable = ["--guide", "news.toml"] if is_guide else ["train.csv", "--dry-run", "--model", "team"]
        self.fixture("monkeypatch").setenv("TEAM_KEY", "unused")
        with redirect_stdout(io.StringIO()):
            assert (
                run_command(["learn", *usable, "--memory", str(Path(mkdtemp(dir="."), "other.mentee"))]) == 0
            )

    def json(self, text):
        (entry,) = json.loads(text)["mcpServers"].values()
        arguments = ["-m", entry["command"], *entry["args"]]

        async def use():
            command = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
            async with Client(command) as client:
                print(*sorted(tool.name for tool in (await client.list_tools()).tools))
                reply = await client.call_tool("predict", {"input": QUESTION})
                print(json.loads(reply.content[0].text)["label"])

        asyncio.run(use())

    def python(self, text):
        text = text.replace("http://127.0.0.1:8000", self.served.url) if self.served else text
        for statement in ast.parse(text).body:
            if not isinstance(statement, ast.Expr):
                exec(ast.unparse(statement), self.names)
                continue
            value = eval(ast.unparse(statement), self.names)
            if shown := re.search(r"  # ([\[({\"\d][^;]*)", text.splitlines()[statement.end_lineno - 1]):
                assert value == ast.literal_eval(shown[1])

    def sh(self, text):
        for line in text.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(os.path.expandvars(line), comments=True)
            getattr(self, program)(line, arguments)

    def pip(self, line, arguments):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        assert arguments[1] in [".", *(f".[{extra}]" for extra in project["optional-dependencies"])]

    def make(self, line, arguments):
        assert re.search(rf"^{arguments[0]}:", (ROOT / "Makefile").read_text("utf-8"), re.M)

    def export(self, line, arguments):
        assert arguments[0].startswith("MENTEE_MEMORY=postgresql://")
        self.fixture("in_postgres")

    def curl(self, line, arguments):
        address, *_, body = arguments
        body = body.replace("answer-…", str(self.answer_id))
        reply = self.served("POST", address.removeprefix("localhost:8000"), body.encode())
        self.answer_id = reply.get("answer_id")
        print(f"$ curl {address}\n{json.dumps(reply)}")

    def mentee(self, line, arguments):
        command, _, target = shlex.join(arguments).partition(" '>' ")
        arguments = [*shlex.split(command), *docs_setting.added_flags(line)]
        print(f"$ {line.partition('  #')[0].strip()}")
        if arguments[0] == "serve":
            self.served = self.fixture("serve")(*arguments[1:])
            print(self.served("POST", "/v1/tasks/default/predict", {"input": QUESTION})["label"])
        elif "--ray" in arguments:
            self.on_ray(arguments)
        else:
            self.fixture("monkeypatch").setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(KEYS)))
            with ExitStack() as stack:
                if target:
                    stack.enter_context(redirect_stdout(stack.enter_context(Path(target).open("w"))))
                assert run_command(arguments) == (3 if "exits with 3" in line else 0), line
            self.fixture("server").finish()

    def on_ray(self, arguments):
        with ExitStack() as cluster:
            if "head.internal:6379" in arguments:
                import ray

                cluster.enter_context(ray_at("local", 2))
                arguments[arguments.index("head.internal:6379")] = ray.get_runtime_context().gcs_address
                arguments[arguments.index("answers/")] = "more/"  # Or it would find the shards finished.
            print(self.fixture("mentee")(*arguments).out, end="")
        assert len(list(Path(arguments[arguments.index("--output") + 1]).glob("*.csv"))) == 2


def run_command(arguments):
    return typer.main.get_command(build()).main(arguments, standalone_mode=False) or 0


def assert_shown(shown, printed, figures_vary):
    printed = re.sub(r"^\$ .*\n", "", printed, flags=re.M)
    if figures_vary:
        shown, printed = (re.sub(r"\d+([.,]\d+)*", "0", text) for text in (shown, printed))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"{shown}\nbut it prints:\n{printed}"


def run_with_only_loopback(test, folder):
    """Ray is kept from any network, so its page runs in a network namespace where the machine allows one."""
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder}", str(ROOT / test)]
    variables = os.environ | {"DOCS_OF": str(DOCS), "ONLY_LOOPBACK": "1", "RAY_worker_niceness": "0"}
    done = subprocess.run([*only_loopback(), *command], capture_output=True, text=True, env=variables)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, server, request, tmp_path):
    examples = "".join(text for _, text in blocks(page))
    if "--ray" in examples and "ONLY_LOOPBACK" not in os.environ:
        run_with_only_loopback(request.node.nodeid, tmp_path / "inner")
        return
    docs_setting.write_files()
    docs_setting.teach_tasks(examples)
    printed = []
    with closing(Reader(request.getfixturevalue, examples)) as reader:
        for language, text in blocks(page):
            if language.startswith("output"):
                assert_shown(text, printed[-1], "figures-vary" in language)
                continue
            with redirect_stdout(io.StringIO()) as stream:
                reader.follow(language, text)
            printed.append(stream.getvalue())
    transcript = "\n".join(filter(None, printed)).replace(str(tmp_path), "<folder>")
    for pattern, placeholder in VARYING.items():
        transcript = re.sub(pattern, placeholder, transcript, flags=re.M)
    if transcript and DOCS == ROOT:
        assert_recorded(f"docs/{page.stem}.txt", transcript, tolerance=0.11)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else ()
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
        ]


@pytest.mark.parametrize("name", ["commands", "python"])
def test_the_generated_reference_is_up_to_date(name):
    page, mark = ROOT / "docs" / f"{name}.md", f"<!-- generated: {name} -->\n"
    before, _, rest = page.read_text("utf-8").partition(mark)
    wanted = f"{before}{mark}{getattr(reference, name)()}\n{rest[rest.index('<!-- end -->') :]}"
    if os.environ.get("REFRESH_RECORDINGS"):
        page.write_text(wanted, "utf-8")
    assert page.read_text("utf-8") == wanted, HINT


def test_what_is_recalled_reaches_each_frameworks_call(server, request):
    with closing(Reader(request.getfixturevalue, "")) as reader:
        for language, text in blocks(ROOT / "docs" / "recall.md"):
            reader.follow(language, text)
    calls = [str(call.body["messages"]) for call in server.received if "chat" in call.path]
    assert ["Offer an exchange first." in call and "costs us less" in call for call in calls] == [True] * 3
