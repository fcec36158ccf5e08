"""Gated attention between joints. A program takes one body, and holds one head's whole matrix at a time."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from harness.ops.cuda.runtime import SMALLEST_DOT, block_size, dot, floats, launch, load_floats


def _arguments(query: Tensor, key: Tensor) -> tuple[tuple[Tensor, Tensor, int, int], dict[str, Any]]:
    """The query and the key with their strides from body to body, and the kernels' constants."""
    _, queries, heads, depth = query.shape
    query, key = (x if x[0, 0].is_contiguous() else x.contiguous() for x in (query, key))
    keys = key.shape[1]
    constants = {
        "QUERY_STRIDE": query.stride(1),
        "KEY_STRIDE": key.stride(1),
        "QUERIES": queries,
        "KEYS": keys,
        "HEADS": heads,
        "DEPTH": depth,
        "BLOCK_U": block_size(queries, least=SMALLEST_DOT),
        "BLOCK_V": block_size(keys, least=SMALLEST_DOT),
        "BLOCK_D": block_size(depth, least=SMALLEST_DOT, most=32),
    }
    return (query, key, query.stride(0), key.stride(0)), constants


@triton.jit
def _load_rows(
    x: tl.tensor, row: tl.tensor, d: tl.tensor, ROWS: tl.constexpr, DEPTH: tl.constexpr, STRIDE: tl.constexpr
) -> tl.tensor:
    return load_floats(x + row[:, None] * STRIDE + d, (row[:, None] < ROWS) & (d < DEPTH))


def gated_attention(
    query: Tensor, key: Tensor, gates: Tensor, mask: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    bodies, queries, heads, _ = query.shape
    out = floats(key, bodies, queries, key.shape[1])
    probabilities = floats(key, bodies, heads, queries, key.shape[1])
    if mask is not None:
        mask = mask.expand(probabilities.shape[1:]).contiguous()
    inputs, constants = _arguments(query, key)
    launch(_attend, (bodies,), *inputs, gates, mask, out, probabilities, scale, **constants)
    return out, probabilities


@triton.jit
def _attend(
    query: tl.tensor,
    key: tl.tensor,
    query_body_stride: tl.tensor,
    key_body_stride: tl.tensor,
    gates: tl.tensor,
    mask: tl.tensor,
    out: tl.tensor,
    probabilities: tl.tensor,
    scale: tl.tensor,
    QUERY_STRIDE: tl.constexpr,
    KEY_STRIDE: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    BLOCK_U: tl.constexpr,
    BLOCK_V: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    body = tl.program_id(0)
    query += body * query_body_stride
    key += body * key_body_stride
    u = tl.arange(0, BLOCK_U)
    v = tl.arange(0, BLOCK_V)
    pair = u[:, None] * KEYS + v
    valid = (u[:, None] < QUERIES) & (v < KEYS)
    sums = tl.zeros((BLOCK_U, BLOCK_V), tl.float32)
    for head in range(HEADS):
        logits = tl.zeros((BLOCK_U, BLOCK_V), tl.float32)
        for first in range(0, DEPTH, BLOCK_D):
            d = first + tl.arange(0, BLOCK_D)
            queries = _load_rows(query + head * DEPTH, u, d, QUERIES, DEPTH, QUERY_STRIDE)
            keys = _load_rows(key + head * DEPTH, v, d, KEYS, DEPTH, KEY_STRIDE)
            logits = dot(queries, tl.trans(keys), logits)
        logits *= scale
        if mask is not None:
            logits += load_floats(mask + head * QUERIES * KEYS + pair, valid)
        logits = tl.where(v < KEYS, logits, -float("inf"))
        weights = tl.exp(logits - tl.max(logits, axis=1, keep_dims=True))
        weights /= tl.sum(weights, axis=1, keep_dims=True)
        tl.store(probabilities + (body * HEADS + head) * QUERIES * KEYS + pair, weights, mask=valid)
        sums += tl.load(gates + head) * weights
    tl.store(out + body * QUERIES * KEYS + pair, sums, mask=valid)


def gated_attention_backward(
    gradient: Tensor, query: Tensor, key: Tensor, gates: Tensor, probabilities: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    bodies, _, heads, depth = query.shape
    d_query = floats(key, *query.shape)
    d_key = floats(key, *key.shape)
    d_gates = floats(key, bodies, heads)
    inputs, constants = _arguments(query, key)
    grid = (bodies, heads, triton.cdiv(depth, constants["BLOCK_D"]))
    launch(_attend_backward, grid, *inputs, gates, probabilities, gradient, d_query, d_key, d_gates, scale, **constants)
    return d_query, d_key, d_gates.sum(dim=0)


@triton.jit
def _attend_backward(
    query: tl.tensor,
    key: tl.tensor,
    query_body_stride: tl.tensor,
    key_body_stride: tl.tensor,
    gates: tl.tensor,
    probabilities: tl.tensor,
    gradient: tl.tensor,
    d_query: tl.tensor,
    d_key: tl.tensor,
    d_gates: tl.tensor,
    scale: tl.tensor,
    QUERY_STRIDE: tl.constexpr,
    KEY_STRIDE: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    BLOCK_U: tl.constexpr,
    BLOCK_V: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    body = tl.program_id(0)
    head = tl.program_id(1)
    d = tl.program_id(2) * BLOCK_D + tl.arange(0, BLOCK_D)
    u = tl.arange(0, BLOCK_U)
    v = tl.arange(0, BLOCK_V)
    pair = u[:, None] * KEYS + v
    valid = (u[:, None] < QUERIES) & (v < KEYS)
    queries = _load_rows(query + body * query_body_stride + head * DEPTH, u, d, QUERIES, DEPTH, QUERY_STRIDE)
    keys = _load_rows(key + body * key_body_stride + head * DEPTH, v, d, KEYS, DEPTH, KEY_STRIDE)
    weights = load_floats(probabilities + (body * HEADS + head) * QUERIES * KEYS + pair, valid)
    d_out = load_floats(gradient + body * QUERIES * KEYS + pair, valid)

    row_sums = tl.sum(d_out * weights, axis=1, keep_dims=True)
    tl.store(d_gates + body * HEADS + head, tl.sum(row_sums), mask=tl.program_id(2) == 0)
    d_logits = scale * tl.load(gates + head) * weights * (d_out - row_sums)
    d_queries = dot(d_logits, keys, tl.zeros((BLOCK_U, BLOCK_D), tl.float32))
    d_keys = dot(tl.trans(d_logits), queries, tl.zeros((BLOCK_V, BLOCK_D), tl.float32))
    query_at = ((body * QUERIES + u[:, None]) * HEADS + head) * DEPTH + d
    tl.store(d_query + query_at, d_queries, mask=(u[:, None] < QUERIES) & (d < DEPTH))
    key_at = ((body * KEYS + v[:, None]) * HEADS + head) * DEPTH + d
    tl.store(d_key + key_at, d_keys, mask=(v[:, None] < KEYS) & (d < DEPTH))
