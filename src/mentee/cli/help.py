"""Lays out a command's help: its few main flags first, and the rest in named groups."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from typer.core import TyperCommand

MAIN = "Options"
GROUPS = {
    "Reading the file": (
        "--options --note --sheet --header-row --no-header --delimiter --encoding --plain --files "
        "--limit --seed --level --start"
    ),
    "Describing the task": "--guide --kind --schema --mask --metadata",
    "Learning": "--unlabelled --max-critiques --trials --no-distil --new-labels --override --probe",
    "Answering": "--k --option --min-confidence --target-accuracy --reasons --snapshot",
    "Gates and reports": "--fail-under --metric --scorer --judge --suggestibility --curve --fresh",
    "How the agent behaves": (
        "--advisor --ask-me --published --max-steps --no-advice --no-memory --no-reflections "
        "--no-corrections --show-steps --transcripts"
    ),
    "Serving": "--allow-host --keep --keep-days --audit-share --max-queue",
    "The study's plan": "--skip --critiques-from --train-limit --users --repeats --force --folder",
    "Where it is kept": "--memory --task --author --revision",
    "Models": "--critic --embedder --first-model --distiller --prompts --trust-remote-code",
    "Cost and speed": "--max-cost --max-calls --concurrency --batch --ray --workers",
}
_FEW = 10
# A command without this flag means something else by the group's others, as `correct` does by --note.
_KEY_FLAGS = {
    "Reading the file": "--sheet",
    "Gates and reports": "--fail-under",
    "The study's plan": "--skip",
}


def group_of(flag: str, others: Collection[str]) -> str:
    title = next((title for title, flags in GROUPS.items() if flag in flags.split()), MAIN)
    return title if _KEY_FLAGS.get(title, flag) in others else MAIN


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
        parameters = self.get_params(ctx)
        flags = [parameter.opts[0] for parameter in parameters]
        for parameter in parameters:
            title = group_of(parameter.opts[0], flags) if len(parameters) > _FEW else MAIN
            if record := parameter.get_help_record(ctx):
                sections["Arguments" if parameter.param_type_name == "argument" else title].append(record)
        for title in filter(sections.get, ("Arguments", MAIN, *GROUPS)):
            with formatter.section(title):
                formatter.write_dl(sections[title])
