import ast
import graphlib
from pathlib import Path

import mentee

PACKAGE = Path(mentee.__file__).parent
FROM_THE_BOTTOM = (
    ("models", "data"),
    ("kinds",),
    ("memory",),
    ("session",),
    ("retrieval", "classifier", "reports"),
    ("prediction",),
    ("learning",),
    ("evaluation",),
    ("improve", "labelling", "student"),
    ("monitoring",),
    ("learner", "agent"),
    ("server", "parallel", "study"),
    ("cli",),
)
LAYERS = {package: height for height, layer in enumerate(FROM_THE_BOTTOM, 1) for package in layer}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}


def nodes(kind):
    return [
        (module, node)
        for module, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, kind)
    ]


def imports():
    """Those inside functions count too."""
    for module, node in nodes(ast.ImportFrom):
        for alias in node.names:
            submodule = f"{node.module}.{alias.name}"
            yield module, submodule if submodule in MODULES else node.module, alias.name


def test_imports_point_downwards_only():
    upward = []
    for module, imported, _ in imports():
        own, other = (name.removeprefix("mentee.").partition(".")[0] for name in (module, imported))
        if imported in MODULES and other in LAYERS and other != own and LAYERS[other] >= LAYERS.get(own, 0):
            upward.append(f"{module} imports {imported}")
    assert upward == []


def test_no_imports_form_a_cycle():
    graph = graphlib.TopologicalSorter()
    for module, imported, _ in imports():
        if imported in MODULES:
            graph.add(module, imported)
    assert len(list(graph.static_order())) > len(MODULES) / 2


def test_nothing_reaches_into_the_private_parts_of_another_object():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__")

    reaching = [
        f"{module}: {ast.unparse(node)}"
        for module, node in nodes(ast.Attribute)
        if is_private(node.attr) and ast.unparse(node.value) not in ("self", "cls", "super()", "os")
    ]
    reaching += [f"{module}: {name}" for module, _, name in imports() if is_private(name)]
    assert reaching == []


def test_sql_stays_inside_memory():
    outside = [
        f"{module}: {name}"
        for module, imported, name in imports()
        if not module.startswith("mentee.memory")
        and (
            imported == "mentee.memory.db.schema"
            or (imported.startswith("sqlalchemy") and name != "Connection")
        )
    ]
    outside += [
        f"{module}: {node.attr}"
        for module, node in nodes(ast.Attribute)
        if not module.startswith("mentee.memory") and node.attr in ("exec_driver_sql", "scalar", "scalars")
    ]
    assert outside == []


def test_the_classifier_imports_no_database():
    used = {imported for module, imported, _ in imports() if module.startswith("mentee.classifier")}
    stores = {name for name in used if name.startswith(("sqlalchemy", "mentee.memory", "mentee.session"))}
    assert stores == {"mentee.memory.records"}


def test_every_public_name_loads():
    assert [getattr(mentee, name).__name__ for name in mentee.__all__] == mentee.__all__
