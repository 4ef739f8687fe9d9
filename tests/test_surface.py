"""What users' programs rely on. Lines may be added to surface.txt; one that changes or goes breaks a promise.

`python tests/test_surface.py` adds what is new to the file.
"""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import typer.main

import mentee
from mentee.cli import build
from mentee.memory.records import Task
from mentee.server.routes import files, memory, openai, predicting, teaching

SNAPSHOT = Path(__file__).with_name("surface.txt")


def signature(function):
    positional, named = [], []
    for one in inspect.signature(function).parameters.values():
        written = one.name + ("" if one.default is one.empty else f"={one.default!r}")
        if one.kind is one.KEYWORD_ONLY:
            named.append(written)
        elif one.name != "self":
            positional.append("*" * (one.kind is one.VAR_POSITIONAL) + written)
    return f"({', '.join(positional + ['*'] * bool(named) + named)})"


def classes_in(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("mentee."):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from classes_in(inner)


def python_lines():
    task = mentee.Memory("absent.mentee").task()
    waiting = [getattr(mentee, name) for name in mentee.__all__] + list(
        map(type, (task, task.labels, task.guidance))
    )
    for found in waiting:
        if inspect.isfunction(found):
            yield f"{found.__name__}{signature(found)}"
            continue
        is_record = dataclasses.is_dataclass(found)
        if found.__name__ in mentee.__all__ and (not is_record or found is mentee.Example):
            is_error = issubclass(found, Exception)
            yield found.__name__ + (f" is a {found.__base__.__name__}" if is_error else signature(found))
        shown = [one for one in (dataclasses.fields(found) if is_record else ()) if one.compare]
        returned = [one.type for one in shown]
        yield from (f"{found.__name__}.{one.name}" for one in shown)
        for name, member in (
            vars(found).items() if found is not Task else ()
        ):  # Only its fields are for users.
            function = getattr(member, "fget", None) or getattr(member, "func", member)
            if inspect.isfunction(function) and not re.match("_|set_.*_request", name):
                yield f"{found.__name__}.{name}{signature(member) if member is function else ''}"
                returned.append(function.__annotations__.get("return"))
        waiting += dict.fromkeys(one for it in returned for one in classes_in(it) if one not in waiting)


def command_lines(command, path):
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{path} {name}")
    for one in command.params:
        default = "" if one.default in (None, False) else f"={one.default}"
        yield f"{path} {one.opts[0] if one.opts[0].startswith('-') else one.name.upper()}{default}"


def route_lines():
    from fastapi import FastAPI

    app = FastAPI()
    for routes in (predicting, teaching, memory, files, openai):
        app.include_router(routes.router, prefix="/v1")
    described = app.openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            body = re.search(r"schemas/(\w+)", str(route.get("requestBody")))
            names = [f"?{one['name']}" for one in route.get("parameters", ()) if one["in"] == "query"]
            names += described["components"]["schemas"][body[1]].get("properties", ()) if body else ()
            yield from (f"{method.upper()} {path} {name}".strip() for name in ("", *names))


def surface():
    commands = command_lines(typer.main.get_command(build()), "mentee")
    return sorted({*python_lines(), *commands, *route_lines()})


def parameters(line):
    name, _, listed = line.removesuffix(")").partition("(")
    positional, _, named = listed.partition("*, ")
    return name, *(re.findall(r"(?:\(.*?\)|[^, ])+", part) for part in (positional, named))


def offers(line, pinned):
    """Whether a signature takes all that a pinned one took. A pinned `name=` left its default unsaid."""
    name, positional, named = parameters(line)
    pinned_name, pinned_positional, pinned_named = parameters(pinned)
    named += [parameter.partition("=")[0] + "=" for parameter in named]
    is_same_start = positional[: len(pinned_positional)] == pinned_positional
    return name == pinned_name and is_same_start and set(pinned_named) <= set(named)


def pinned_lines():
    return SNAPSHOT.read_text(encoding="utf-8").splitlines()


def test_all_that_was_pinned_is_still_offered():
    today = surface()
    signatures = [line for line in today if line.endswith(")")]
    changed = set(pinned_lines()) - set(today)
    assert [pinned for pinned in changed if not any(offers(line, pinned) for line in signatures)] == []


def test_all_that_is_offered_is_pinned():
    assert set(surface()) - set(pinned_lines()) == set()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(sorted({*pinned_lines(), *surface()})) + "\n", encoding="utf-8")
