"""Which clips show the same person, however the subject's name was typed."""

import re
import unicodedata
from collections.abc import Iterable

# What people and their tools write for a subject that is not known.
PLACEHOLDERS = {"", "-", "?", "-1", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unknown"}


def _name_key(name: str) -> tuple[str, ...]:
    """Split a name into its words and numbers, so that `S01`, `s1` and `s_01` are equal, as are `0`, `00` and `0.0`."""
    text = unicodedata.normalize("NFKC", name).strip().casefold()
    text = re.sub(r"^([0-9]+)[.,]0+$", r"\1", text)
    pieces = re.findall(r"[0-9]+|[^0-9\s_.,/#-]+", text)
    return tuple(piece.lstrip("0") or "0" for piece in pieces)


def unify_subjects(subjects: Iterable[str | None]) -> list[str | None]:
    """Give each subject the first of its spellings. A blank or a placeholder becomes None."""
    first_spelling: dict[tuple[str, ...], str] = {}
    unified: list[str | None] = []
    for subject in subjects:
        if subject is None or subject.strip().casefold() in PLACEHOLDERS:
            unified.append(None)
        else:
            unified.append(first_spelling.setdefault(_name_key(subject), subject))
    return unified
