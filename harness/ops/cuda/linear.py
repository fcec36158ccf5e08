"""A 1×1 convolution. cuBLAS takes the large products.

It is slow to start, though, and slow on the first block's three channels. So small and narrow products have kernels
of their own, whose whole backward pass is one launch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

from harness.ops.cuda.runtime import SMALLEST_DOT, block_size, blocks, dot, floats, launch, load_floats, total

FEW_ROWS = 2048
SPLIT_ROWS = 1024  # that one program sums over, for the weight's gradient


def _suits_cublas(x: Tensor) -> bool:
    """On a CPU these kernels are being interpreted, and there is no cuBLAS."""
    return not x.is_cpu and x.shape[-1] % 8 == 0 and x.numel() // x.shape[-1] > FEW_ROWS


def _tiling(weight: Tensor) -> dict[str, int]:
    outputs, inputs = weight.shape
    return {
        "INPUTS": inputs,
        "OUTPUTS": outputs,
        "BLOCK_R": 64,
        "BLOCK_I": block_size(inputs, least=SMALLEST_DOT, most=32),
        "BLOCK_O": block_size(outputs, least=SMALLEST_DOT, most=64 if inputs < SMALLEST_DOT else 32),
    }


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if _suits_cublas(x):
        cast_weight = weight.to(x.dtype)
        out = F.linear(x, cast_weight, None if bias is None else bias.to(x.dtype))
        return out, None if cast_weight is weight else cast_weight
    rows = x.numel() // x.shape[-1]
    out = x.new_empty(*x.shape[:-1], len(weight))
    tiling = _tiling(weight)
    grid = (blocks(rows, tiling["BLOCK_R"]), blocks(len(weight), tiling["BLOCK_O"]))
    launch(_project, grid, x, weight.contiguous(), bias, out, rows, **tiling)
    return out, None


@triton.jit
def _load_tile(
    matrix: tl.tensor, row: tl.tensor, column: tl.tensor, rows: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    valid = (row[:, None] < rows) & (column < COLUMNS)
    return tl.load(matrix + row[:, None].to(tl.int64) * COLUMNS + column, mask=valid, other=0.0)


@triton.jit
def _store_tile(
    matrix: tl.tensor, row: tl.tensor, column: tl.tensor, rows: tl.tensor, COLUMNS: tl.constexpr, tile: tl.tensor
) -> None:
    tl.store(
        matrix + row[:, None].to(tl.int64) * COLUMNS + column, tile, mask=(row[:, None] < rows) & (column < COLUMNS)
    )


@triton.jit(do_not_specialize=["rows"])
def _project(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_I: tl.constexpr,
    BLOCK_O: tl.constexpr,
) -> None:
    row = tl.program_id(0) * BLOCK_R + tl.arange(0, BLOCK_R)
    o = tl.program_id(1) * BLOCK_O + tl.arange(0, BLOCK_O)
    sums = tl.zeros((BLOCK_R, BLOCK_O), tl.float32)
    for first in range(0, INPUTS, BLOCK_I):
        i = first + tl.arange(0, BLOCK_I)
        inputs = _load_tile(x, row, i, rows, INPUTS)
        weights = _load_tile(weight, o, i, OUTPUTS, INPUTS).to(inputs.dtype)
        sums = dot(inputs, tl.trans(weights), sums)
    if bias is not None:
        sums += load_floats(bias + o, o < OUTPUTS)
    _store_tile(out, row, o, rows, OUTPUTS, sums)


def linear_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, has_bias: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    outputs, inputs = weight.shape
    rows = x.numel() // inputs
    if _suits_cublas(x):
        by_row = gradient.view(rows, outputs)
        d_weight = torch.mm(by_row.T, x.view(rows, inputs), out_dtype=torch.float32)
        return gradient @ weight, d_weight, by_row.sum(dim=0, dtype=torch.float32) if has_bias else None

    tiling = _tiling(weight)
    splits = blocks(rows, SPLIT_ROWS)
    d_x = torch.empty_like(x)
    d_parameters = floats(x, splits, outputs * inputs + outputs)
    programs = splits * blocks(outputs, tiling["BLOCK_O"]) + blocks(rows, tiling["BLOCK_R"])
    grid = (programs, blocks(inputs, tiling["BLOCK_I"]))
    launch(
        _project_backward,
        grid,
        gradient,
        x,
        weight.contiguous(),
        d_x,
        d_parameters,
        rows,
        SPLIT_ROWS=SPLIT_ROWS,
        **tiling,
    )
    d_weight, d_bias = total(d_parameters).split([outputs * inputs, outputs])
    return d_x, d_weight.view(outputs, inputs), d_bias if has_bias else None


@triton.jit(do_not_specialize=["rows"])
def _project_backward(
    gradient: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    d_x: tl.tensor,
    d_parameters: tl.tensor,
    rows: tl.tensor,
    SPLIT_ROWS: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_I: tl.constexpr,
    BLOCK_O: tl.constexpr,
) -> None:
    """The first programs sum the weight's and the bias's gradients over a split of the rows. The rest make d_x."""
    OUTPUT_BLOCKS: tl.constexpr = (OUTPUTS + BLOCK_O - 1) // BLOCK_O
    i = tl.program_id(1) * BLOCK_I + tl.arange(0, BLOCK_I)
    weight_programs = tl.cdiv(rows, SPLIT_ROWS) * OUTPUT_BLOCKS
    if tl.program_id(0) < weight_programs:
        split = tl.program_id(0) // OUTPUT_BLOCKS
        o = (tl.program_id(0) % OUTPUT_BLOCKS) * BLOCK_O + tl.arange(0, BLOCK_O)
        d_weights = tl.zeros((BLOCK_O, BLOCK_I), tl.float32)
        d_biases = tl.zeros((BLOCK_R, BLOCK_O), tl.float32)
        for first in range(split * SPLIT_ROWS, tl.minimum(rows, (split + 1) * SPLIT_ROWS), BLOCK_R):
            row = first + tl.arange(0, BLOCK_R)
            d_outputs = _load_tile(gradient, row, o, rows, OUTPUTS)
            d_weights = dot(tl.trans(d_outputs), _load_tile(x, row, i, rows, INPUTS), d_weights)
            d_biases += d_outputs.to(tl.float32)
        d_parameters += split * (INPUTS + 1) * OUTPUTS
        _store_tile(d_parameters, o, i, OUTPUTS, INPUTS, d_weights)
        if tl.program_id(1) == 0:
            tl.store(d_parameters + INPUTS * OUTPUTS + o, tl.sum(d_biases, axis=0), mask=o < OUTPUTS)
    else:
        own = (tl.program_id(0) - weight_programs) * BLOCK_R + tl.arange(0, BLOCK_R)
        d_inputs = tl.zeros((BLOCK_R, BLOCK_I), tl.float32)
        for lowest in range(0, OUTPUTS, BLOCK_O):
            columns = lowest + tl.arange(0, BLOCK_O)
            tile = _load_tile(gradient, own, columns, rows, OUTPUTS)
            d_inputs = dot(tile, _load_tile(weight, columns, i, OUTPUTS, INPUTS).to(tile.dtype), d_inputs)
        _store_tile(d_x, own, i, rows, INPUTS, d_inputs)
