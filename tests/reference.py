"""The parts of the manual that are generated from the code."""

import inspect

import typer.main

from mentee import Agent, Learner, Memory
from mentee.cli import build
from mentee.cli.help import MAIN, group_of
from mentee.memory.guidance.editor import GuidanceEditor
from mentee.memory.labels import LabelEditor
from mentee.memory.memory import TaskMemory
from mentee.memory.snapshots.editor import SnapshotEditor


def commands():
    def each(group, path=""):
        for name, command in group.commands.items():
            yield from (
                each(command, f"{path}{name} ") if hasattr(command, "commands") else [(path + name, command)]
            )

    rows, shared = [], {}
    for name, command in each(typer.main.get_command(build())):
        flags = [flag.opts[0] for flag in command.params if flag.param_type_name == "option"]
        for flag in flags:
            shared.setdefault(group_of(flag, flags), {})[f"`{flag}`"] = None
        own = [f"`{flag}`" for flag in flags if group_of(flag, flags) == MAIN and flag != "--json"]
        rows.append(f"| `{name}` | {command.help.splitlines()[0]} | {' '.join(own)} |")
    groups = [f"| {title} | {' '.join(flags)} |" for title, flags in shared.items() if title != MAIN]
    heads = (
        ["| Command | What it does | Main flags |", "|---|---|---|"],
        ["| Group | Further flags |", "|---|---|"],
    )
    return "\n".join([*heads[0], *rows, "", *heads[1], *groups])


def python():
    def methods(kind):
        return {name: one for name, one in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"}

    own = {
        name: inspect.getdoc(one).split(". ")[0].splitlines()[0].rstrip(".")
        for name, one in methods(Learner).items()
    }
    rows = [
        f"| `{name}`{f', `a{name}`' * (f'a{name}' in own)} | {own[name]}. |"
        for name in vars(Learner)
        if name in own and name[1:] not in own
    ]
    others = {
        "`Agent`": Agent,
        "`Memory`, or `learner.memory`": Memory,
        "`memory.task(name)`, or `learner.task`": TaskMemory,
        "`task.labels`": LabelEditor,
        "`task.guidance`": GuidanceEditor,
        "`task.snapshots`": SnapshotEditor,
    }
    listed = [
        f"| {title} | {', '.join(f'`{name}`' for name in methods(kind))} |" for title, kind in others.items()
    ]
    heads = ["| `Learner` | What it does |", "|---|---|"], ["| Object | Methods |", "|---|---|"]
    return "\n".join([*heads[0], *rows, "", *heads[1], *listed])
