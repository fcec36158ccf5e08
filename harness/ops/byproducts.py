"""What a kernel found while it wrote a tensor, kept on that tensor so that the next operator need not read it again.

Byproducts change no result: without them, each operator does its own work.
"""

from typing import NamedTuple

from torch import Tensor


class Byproducts(NamedTuple):
    mean: Tensor | None = None  # over time, (B, V, C)
    std: Tensor | None = None
    partial_moments: Tensor | None = None  # for a norm, (B, parts, 3, C): each part's count, mean and variance
    shortcuts: list[Tensor] | None = None  # aliases of the tensor, whose gradients a norm adds as it reads them


def attach(x: Tensor, found: Byproducts) -> None:
    if not x.is_inference():  # such a tensor has no version
        x.__dict__["byproducts"] = (found, x._version)


def byproducts_of(x: Tensor) -> Byproducts:
    """Those of x, unless it has been changed in place since."""
    if "byproducts" in x.__dict__:
        found, version = x.__dict__["byproducts"]
        if version == x._version:
            return found
    return Byproducts()
