"""The shape of the source, beyond the layers that `lint-imports` checks."""

import ast
import graphlib
from pathlib import Path

import grimp

CORE = Path(__file__).parents[1] / "jaxkt" / "core"


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checkers count too."""
    graph = grimp.build_graph("jaxkt", "llm_bottleneck", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "jaxkt.api.filter_model" in imports["jaxkt.api.fit"]
    graphlib.TopologicalSorter(imports).prepare()


def test_the_core_compiles_nothing_itself():
    files = list(CORE.rglob("*.py"))
    trees = {file.name: ast.parse(file.read_text()) for file in files}
    used = {
        name for name, tree in trees.items() for node in ast.walk(tree) if getattr(node, "attr", "") == "jit"
    }
    assert files and not used
