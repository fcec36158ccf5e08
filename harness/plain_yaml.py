"""YAML files that people write, as plain data with text keys."""

import itertools
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from harness.errors import HarnessError

MAX_BYTES = 2**18
MAX_VALUES = 100_000  # aliases can make a small file enormous


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise HarnessError(f"{path} is larger than a study or layout file may be, {MAX_BYTES >> 10} KiB.")
    return parse_yaml(path.read_bytes(), str(path))


def parse_yaml(text: bytes | str, origin: str) -> Any:
    """YAML 1.2, in which `1e-4` is a number, `no` is a word and a repeated key is an error."""
    budget = itertools.count(MAX_VALUES, -1)

    def with_text_keys(value: Any) -> Any:
        if next(budget) <= 0:
            raise HarnessError(f"{origin} holds more than {MAX_VALUES:,} values.")
        if isinstance(value, dict):
            return {str(key): with_text_keys(item) for key, item in value.items()}
        return [with_text_keys(item) for item in value] if isinstance(value, list) else value

    try:
        return with_text_keys(YAML(typ="safe", pure=True).load(text))
    except MarkedYAMLError as error:
        cause = str(error.problem).partition(" with value")[0].replace("'\\t' that cannot start any token", "tab")
        if (b"\xc2\xa0" in text) if isinstance(text, bytes) else ("\xa0" in text):
            cause += ". There are no-break spaces, as in text pasted from a page: retype them"
        start = f" (from line {error.context_mark.line + 1})" if "flow" in str(error.context) else ""
        raise HarnessError(f"{origin}, line {error.problem_mark.line + 1}: {cause}{start}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise HarnessError(f"{origin} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None
