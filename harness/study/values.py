"""Lists of values, as grids and searches take them."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator


def one_is_a_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def distinct(values: Sequence[Any]) -> Sequence[Any]:
    if not values:
        raise ValueError("the list is empty")
    if len(set(map(repr, values))) < len(values):
        raise ValueError("a value is listed twice")
    return values


Values = Annotated[list[Any], BeforeValidator(one_is_a_list), AfterValidator(distinct)]
