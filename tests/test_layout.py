"""The package's imports point one way, even those inside functions."""

import ast
import graphlib
from pathlib import Path

import jaxminimax as jm

PACKAGE = Path(jm.__file__).parent
# Each may import only itself and those before it.
ORDER = [
    "kernels",
    "losses",
    "classes",
    "game",
    "values",
    "engine",
    "advisers",
    "baselines",
    "forecasters",
    "adversaries",
    "simulation",
    "exact",
    "selection",
    "teaching",
    "tables",
    "labelling",
    "studies",
    "experiments",
    "plot",
    "reports",
    "cli",
    "__main__",
]
FILES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
# The module behind each name of `jm`.
PUBLIC = {
    node.names[0].name: node.module or node.names[0].name
    for node in ast.walk(ast.parse((PACKAGE / "__init__.pyi").read_text()))
    if isinstance(node, ast.ImportFrom)
}


def imported(path):
    """The package's modules that a file imports, or reaches as attributes of `jm`."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            if node.module.partition(".")[0] == "jaxminimax":
                names += [f"{node.module}.{alias.name}".partition(".")[2] for alias in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "jm":
            names.append(node.attr)
    for name in (PUBLIC.get(name, name) for name in names):
        parent = name.rpartition(".")[0]
        yield from [each for each in (name, f"{name}.__init__", parent, f"{parent}.__init__") if each in FILES][:1]


IMPORTS = {module: set(imported(path)) - {module} for module, path in FILES.items()}


def rank(module):
    """The private modules at the top come first."""
    top = module.partition(".")[0]
    return -1 if top.startswith("_") and top not in ORDER else ORDER.index(top)


def test_no_import_points_to_a_later_folder():
    assert "engine.protocol" in IMPORTS["engine.play"]
    assert [(module, other) for module in IMPORTS for other in IMPORTS[module] if rank(other) > rank(module)] == []


def test_imports_make_no_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_no_file_is_over_450_lines():
    assert [name for name, path in FILES.items() if path.read_text(encoding="utf-8").count("\n") > 450] == []
