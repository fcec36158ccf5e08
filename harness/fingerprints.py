"""Hashes of values and of code, by which a launch knows what it has done before."""

import ast
import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

TRAINING_CODE = ("config.py", "skeleton.py", "task.py", "features", "data/batches.py", "ops", "models", "training")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@functools.cache
def code_fingerprint(parts: Sequence[str] = TRAINING_CODE, root: Path = Path(__file__).parent) -> str:
    """A hash of the given files and packages that ignores comments, docstrings and formatting."""
    paths = [root / part for part in parts]
    sources = []
    for file in (file for path in paths for file in (sorted(path.rglob("*.py")) or [path])):
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                del node.body[0]
        sources.append(ast.unparse(tree))
    return digest(sources)[:12]
