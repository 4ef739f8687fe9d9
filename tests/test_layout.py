import ast
from pathlib import Path

import mentee

PACKAGE = Path(mentee.__file__).parent
LAYERS = {
    "cli": 5,
    "server": 4,
    "shards": 4,
    "study": 4,
    "learner": 3,
    "agent": 3,
    "engine": 2,
    "reports": 2,
    "memory": 1,
    "models": 1,
    "files": 1,
}


def test_imports_point_downwards_only():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py", PACKAGE / "__main__.py"}:
        own = path.relative_to(PACKAGE).parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mentee."):
                other = node.module.split(".")[1]
                if other in LAYERS and other != own and LAYERS[other] >= LAYERS.get(own, 0):
                    upward.append(f"{path.name} imports {node.module}")
    assert upward == []


def test_every_public_name_loads():
    assert [getattr(mentee, name).__name__ for name in mentee.__all__] == mentee.__all__
