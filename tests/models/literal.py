"""The network as the papers write it: slow, in (N, C, T, V), one partition and one branch at a time.

Each function reads its parameters from the fast module that it is compared with.
"""

import math

import torch
from torch.nn import functional as F

from harness.models.layers import Shortcut


def conv1x1(layer, x, index=0, count=1, stride=1):
    weight, bias = layer.weight.chunk(count)[index], layer.bias.chunk(count)[index]
    return F.conv2d(x, weight[:, :, None, None], bias, stride=(stride, 1))


def norm(layer, x, index=0, count=1):
    def mine(tensor):
        return tensor.chunk(count)[index][:, None, None]

    if layer.groups:
        grouped = x.reshape(len(x), math.gcd(8, x.shape[1]), -1)
        mean, variance = grouped.mean(-1, keepdim=True), grouped.var(-1, keepdim=True, correction=0)
        x = ((grouped - mean) / (variance + 1e-5).sqrt()).reshape(x.shape)
    elif layer.training:
        x = (x - x.mean((0, 2, 3), keepdim=True)) / (x.var((0, 2, 3), keepdim=True, correction=0) + 1e-5).sqrt()
    else:
        x = (x - mine(layer.running_mean)) / (mine(layer.running_var) + 1e-5).sqrt()
    return x * mine(layer.weight) + mine(layer.bias)


def skip(layer, x):
    if isinstance(layer, Shortcut):
        return x
    return norm(layer.norm, conv1x1(layer.project, x, stride=layer.stride))


def multi_range_attention(mra, layout, x):
    hops, parts = torch.from_numpy(layout.hops()), torch.from_numpy(layout.parts())
    total = 0
    for index, in_range in enumerate([hops <= 1, parts[:, None] == parts, hops >= 0]):
        query, key = (conv1x1(mra.query_key, x, i, 6).mean(2) for i in (index, 3 + index))
        logits = torch.einsum("ncu,ncv->nuv", query, key) / math.sqrt(query.shape[1])
        total = total + mra.gates[index] * logits.masked_fill(~in_range, -math.inf).softmax(-1)
    return total


def graph_unit(unit, layout, x, delta_s=None):
    total = 0
    for k in range(3):
        first, second = (conv1x1(unit.first_second, x, i, 6).mean(2) for i in (k, 3 + k))
        relation = torch.tanh(first[:, :, :, None] - second[:, :, None, :])
        expanded = F.conv2d(relation, unit.expand[k].T[:, :, None, None], unit.expand_bias[k, 0])
        topology = unit.alpha * expanded + unit.adjacency[k]
        if unit.ssre:
            topology = topology + unit.ssre.bias[k][torch.from_numpy(layout.hops())]
        if unit.mra:
            topology = topology + multi_range_attention(unit.mra, layout, x)[:, None]
        if delta_s is not None:
            topology = topology + delta_s[:, None]  # Eq. 7
        total = total + torch.einsum("ncuv,nctv->nctu", topology, conv1x1(unit.value, x, k, 3))  # Eq. 8
    return torch.relu(norm(unit.norm, total) + skip(unit.skip, x))


def temporal_unit(unit, x):
    stride, branches = (unit.stride, 1), []
    for index in range(3):
        y = torch.relu(norm(unit.reduce_norm, conv1x1(unit.reduce, x, index, 4), index, 3))
        if index < 2:
            dilation, kernel = index + 1, unit.kernels[index][..., None]
            y = F.conv2d(y, kernel, unit.kernel_biases[index], stride, (2 * dilation, 0), (dilation, 1))
        else:
            y = F.max_pool2d(y, (3, 1), stride, (1, 0))
        branches.append(norm(unit.norm, y, index, 4))
    branches.append(norm(unit.norm, conv1x1(unit.reduce, x, 3, 4, unit.stride), 3, 4))
    return torch.cat(branches, dim=1)


def energy(f):
    """Eq. 2."""
    mu = f.sum(2, keepdim=True) / f.shape[2]
    return torch.sqrt(((f - mu) ** 2).sum(2, keepdim=True) / f.shape[2] + 1e-5)


def joint_attention(mja, f, e):
    """Eq. 3 and 4."""
    w = torch.softmax(conv1x1(mja.conv2, torch.relu(conv1x1(mja.conv1, e))), dim=3)
    return f * (1 + mja.gamma * w)


def similarity(e):
    """Eq. 5 and 6."""
    e = e[:, :, 0]
    return torch.softmax(e.transpose(1, 2) @ e / e.shape[1], dim=-1)


def block(module, settings, layout, x, delta_s, keep):
    f = graph_unit(module.graph, layout, x, delta_s)
    e = energy(f) if settings.descriptor == "energy" else f.mean(2, keepdim=True)
    if settings.mja:
        f = joint_attention(module.mja, f, e)
    delta_s = module.mcr.delta * similarity(e) if module.mcr else None
    if settings.mcr and settings.mcr_mode == "in_block":
        f, delta_s = f + torch.einsum("nuv,nctv->nctu", delta_s, f), None
    y = temporal_unit(module.temporal, f)
    if keep is not None:
        y = y * keep[:, None, None, None]
    return torch.relu(y + skip(module.skip, x) if module.skip else y), delta_s
