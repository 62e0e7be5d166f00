import ast
import collections
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"errors", "_lazy"},
    {"numerics"},
    {"links", "inference"},
    {"classical"},
    {"highdim"},
    {"core"},
    {"host", "datasets"},
    {"simulate"},
    {"cli", "sklearn"},
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in (ROOT / "jaxmom").rglob("*.py")
}


def imports(tree):
    """Every module of ours that it imports, also inside a function or for types alone."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxmom"):
            for name in node.names:
                whole = f"{node.module}.{name.name}"
                yield whole if whole in MODULES else node.module


EDGES = [(name, other) for name, tree in MODULES.items() for other in imports(tree)]


def test_imports_run_down_the_layers():
    level = {name: rank for rank, names in enumerate(LAYERS) for name in names}
    ranks = [[level.get([*name.split("."), ""][1], 99) for name in edge] for edge in EDGES]
    assert [edge for edge, (own, other) in zip(EDGES, ranks, strict=True) if other > own] == []


def test_no_files_or_folders_import_each_other():
    graph = collections.defaultdict(set)
    for name, other in EDGES:
        # The two files, and the two sibling folders or files in which their paths part.
        ours, theirs = name.split("."), other.split(".")
        graph[name].add(other)
        for depth in range(1, min(len(ours), len(theirs))):
            if ours[:depth] == theirs[:depth] and ours[depth] != theirs[depth]:
                graph["/".join(ours[: depth + 1])].add("/".join(theirs[: depth + 1]))
    graphlib.TopologicalSorter(graph).prepare()


def test_a_class_name_means_one_thing():
    names = [
        node.name
        for tree in MODULES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_nobody_tests_which_strategy_or_link_it_has():
    kinds = r"Known|FullSample|SampleSplit|Panel|Chebyshev|Spectral|\w+Design"
    pattern = re.compile(rf"isinstance\([^()]*\b({kinds})\b|type\(link\)|link\.fn (is|in|==) ")
    sources = (ROOT / "jaxmom").rglob("*.py")
    assert [path.name for path in sources if pattern.search(path.read_text("utf-8"))] == []


def test_importing_loads_little_and_changes_no_setting():
    script = """
import sys, jaxmom
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
jaxmom.glm, jaxmom.gmm, jaxmom.core.glm
assert {key: jax.config.values[key] for key in before} == before
print(sorted({"optax", "formulaic", "matplotlib", "sklearn", "bed_reader"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
