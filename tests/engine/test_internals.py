"""Each vLLM internal in the table of docs/internals.md is still there, with the parameters that we wrote for."""

import ast
import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT, RECORD = Path(__file__).parents[2], Path(__file__).with_name("signatures.json")
ROWS = re.findall(r"^\| `([\w.]+)` \| (.*?) \|", (ROOT / "docs/internals.md").read_text(), re.MULTILINE)
NAMES = [f"{module}:{name}" for module, names in ROWS for name in re.findall(r"`([\w.]+)`", names)]
NOT_FROM_VLLM = {"_replace", "_fields", "_exit", "_linear_pointwise", "_reorder_linear_weight"}


def describe(entry):
    """A function's parameters, or None for anything else. It fails if the name has moved."""
    module, _, name = entry.partition(":")
    module, (owner, _, member) = import_module(f"vllm.{module}"), name.partition(".")
    if owner == "app":
        assert f"{name} = " in inspect.getsource(module)
        return None
    found = vars(module)[owner]
    if member and not hasattr(found, member):
        sources = [inspect.getsource(base) for base in found.__mro__ if base.__module__.startswith("vllm")]
        assert re.search(rf"(self\.{member}\b[^=\n]* = |^    {member}: )", "".join(sources), re.MULTILINE)
        return None
    found = getattr(found, member) if member else found
    while hasattr(found, "fn"):  # a Triton kernel
        found = found.fn
    if not inspect.isfunction(found):
        return None
    parameters = inspect.signature(found).parameters.values()
    return " ".join(each.name + "=" * (each.default is not each.empty) for each in parameters)


@pytest.mark.parametrize("entry", NAMES)
def test_an_internal_has_not_moved_or_changed_its_parameters(entry):
    assert describe(entry) == json.loads(RECORD.read_text()).get(entry)


def test_the_table_lists_every_private_name_that_the_source_reads():
    files = [path for folder in ("nolan_vllm", "server") for path in (ROOT / folder).rglob("*.py")]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    ours |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}
    inherited = {node.attr for node in attributes if ast.unparse(node.value) == "super()"}
    private = {node.attr for node in attributes} - ours - NOT_FROM_VLLM | inherited
    assert len(NAMES) > 50 and len(private) > 10
    assert private - {re.split("[:.]", entry)[-1] for entry in NAMES} == set()


if __name__ == "__main__":
    RECORD.write_text(json.dumps({entry: found for entry in NAMES if (found := describe(entry))}, indent=1) + "\n")
