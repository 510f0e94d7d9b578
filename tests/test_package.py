"""Rules that hold for the package as a whole."""

import ast
import inspect
import re
from pathlib import Path
from typing import NoReturn

import pytest

import mrifeat
import recon

PACKAGE = Path(mrifeat.__file__).parent
SOURCES = sorted([*PACKAGE.rglob("*.py"), *Path(recon.__file__).parent.glob("*.py")])
PIPELINE = ["_core", "images", "scans", "patches", "encoder", "adaptation", "loss"]
PIPELINE += ["scoring", "bank", "auditing", "probing", "evaluation", "cli"]


def nodes(path):
    return ast.walk(ast.parse(path.read_text("utf-8")))


def imported(path):
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")


def test_imports_point_one_way():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(PIPELINE)
    assert {path.name for path in PACKAGE.glob("*.py")} == {"__init__.py", "__main__.py"}
    for position, folder in enumerate(PIPELINE):
        allowed = {f"mrifeat.{earlier}" for earlier in PIPELINE[: position + 1]}
        for path in (PACKAGE / folder).rglob("*.py"):
            ours = [name for name in imported(path) if name.startswith(("mrifeat", "recon", "."))]
            assert {".".join(name.split(".")[:2]) for name in ours} <= allowed, path


def test_recon_uses_only_public_names():
    for path in Path(recon.__file__).parent.glob("*.py"):
        assert {name for name in imported(path) if name.startswith("mrifeat")} <= {"mrifeat", "mrifeat.cli"}, path


def test_no_private_name_of_torch_is_used():
    assert not [path for path in SOURCES if re.search(r"\b(torch|nn)(\.\w+)*\._[a-zA-Z]", path.read_text("utf-8"))]


def test_a_message_that_names_a_flag_names_the_argument_too():
    for path in (path for path in SOURCES if "cli" not in (path.parent.name, path.stem)):
        for node in nodes(path):
            if isinstance(node, ast.Call) and re.fullmatch(r"require|\w+Error", getattr(node.func, "id", "")):
                message = ast.unparse(node)
                for flag in re.findall(r"--([a-z-]+)", message):
                    assert f"({flag.replace('-', '_')}=" in message, message


def public_callables(name):
    item = getattr(mrifeat, name)
    if inspect.isclass(item) and not issubclass(item, Exception):
        members = (getattr(item, member) for member in vars(item) if not member.startswith("_"))
        methods = [member for member in members if inspect.isfunction(member) or inspect.ismethod(member)]
        return [item, *(method for method in methods if method.__module__.startswith("mrifeat"))]
    return [item] if inspect.isfunction(item) else []


@pytest.mark.parametrize("name", mrifeat.__all__)
def test_public_names_are_listed_and_say_what_they_take_and_give(name):
    pages = (Path(__file__).parents[1] / "docs" / page for page in ("api.md", "types.md"))
    assert any(f"`{name}`" in page.read_text("utf-8") for page in pages)
    missing = []
    for item in public_callables(name):
        signature, text = inspect.signature(item), inspect.getdoc(item)
        parameters = [parameter for parameter in signature.parameters if parameter != "self" and parameter[0] != "_"]
        missing += [
            f"{item.__name__}({argument})" for argument in parameters if not re.search(rf"^ +{argument}: ", text, re.M)
        ]
        if not inspect.isclass(item) and signature.return_annotation not in (None, NoReturn):
            missing += [] if re.search("^(Returns|Yields):", text, re.M) else [f"{item.__name__}'s result"]
    assert not missing
