"""The agents use only the environment's declared interface."""

import ast
from importlib import import_module
from pathlib import Path

import steal_pile_agents


def test_agents_import_only_exported_environment_names():
    imports = [
        (path, node.module, alias.name)
        for path in Path(steal_pile_agents.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom)
        and (node.module or "").partition(".")[0] == "steal_pile_env"
        for alias in node.names
    ]
    undeclared_imports = [
        f"{path}: {module}.{name}"
        for path, module, name in imports
        if name not in getattr(import_module(module), "__all__", ())
    ]
    assert imports
    assert undeclared_imports == []
