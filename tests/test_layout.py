"""Rules of the source's layout that no linter checks."""

import ast
import re
import tomllib
from collections import Counter

from tests import ROOT

FOLDERS = ("beltwise", "configs", "detectors", "simulators", "stream")
SOURCES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py") if path == path.resolve()]


def test_no_class_name_means_two_things():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in SOURCES]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    # That one is the same classifier, for scikit-learn and for river.
    assert [name for name, count in names.items() if count > 1] == ["BayesClassifier"]


def test_every_package_is_in_the_wheel():
    folders = {path.parent.relative_to(ROOT).parts for path in SOURCES}
    packages = {".".join(parts if parts[0] == "beltwise" else ("beltwise", *parts)) for parts in folders}
    assert packages == set(tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"])


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    paths = [path.as_posix() for path in [*SOURCES, *(ROOT / "tests").rglob("*.py")]]
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []


def test_the_requirements_cover_old_processors_and_the_tokens_of_ray():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert any(each.startswith("polars[rtcompat]") and "x86_64" in each for each in project["dependencies"])
    (least,) = re.findall(r"ray>=(\d+)\.(\d+)", " ".join(project["optional-dependencies"]["ray"]))
    assert tuple(map(int, least)) >= (2, 52)
