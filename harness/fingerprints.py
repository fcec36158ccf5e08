"""Hashes of values and of code, and probes of what code does. By these a launch knows what it has done before."""

import ast
import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

PACKAGE = Path(__file__).parent


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@functools.cache
def code_fingerprint(parts: Sequence[str] = ()) -> str:
    """Hash all the harness's source, as the quick test that nothing has changed.

    With `parts`, hash only those files and packages, and ignore their comments, docstrings and formatting.
    """
    if parts:
        return syntax_fingerprint([PACKAGE / part for part in parts])
    files = sorted(PACKAGE.rglob("[!.]*.py"))
    return digest([file.read_text(encoding="utf-8") for file in files])[:12]


def syntax_fingerprint(paths: Sequence[Path]) -> str:
    """Hash the given files and packages, without their comments, docstrings and formatting."""
    sources = []
    for path in paths:
        files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
        sources += [_without_prose(file) for file in files]
    return digest(sources)[:12]


def _without_prose(file: Path) -> str:
    tree = ast.parse(file.read_bytes(), file)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree)


class Probe(BaseModel):
    """What some code computed from seeded inputs. Code that computes the same counts as the same code."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    version: int = 1  # of the inputs and steps. Probes of different versions cannot be compared.
    tolerance: float  # for rounding, as a share of a step's largest figure
    steps: dict[str, list[float]]

    def differences(self, other: "Probe") -> list[str]:
        """Name the steps whose figures differ by more than rounding."""
        if other.version != self.version:
            return list(self.steps)
        tolerance = max(self.tolerance, other.tolerance)
        return [step for step in self.steps if not _are_close(self.steps[step], other.steps.get(step, []), tolerance)]


def _are_close(first: list[float], second: list[float], tolerance: float) -> bool:
    if len(first) != len(second):
        return False
    largest = max((abs(figure) for figure in first if np.isfinite(figure)), default=0)
    return np.allclose(first, second, rtol=0, atol=tolerance * largest, equal_nan=True)
