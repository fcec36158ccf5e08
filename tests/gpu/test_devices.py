"""Broken and full GPUs, which are simulated."""

import logging
import os
from unittest import mock

import pytest
import torch

from harness.gpu import devices
from harness.gpu.devices import Gpu, problem_with, survey

CUDA = torch.device("cuda")
GIB = 2**30


def test_a_card_that_torch_cannot_use_is_told_what_it_needs(monkeypatch):
    too_old = RuntimeError("The NVIDIA driver on your system is too old (found version 12020).\nPlease update.")
    monkeypatch.setattr(torch.cuda, "mem_get_info", mock.Mock(side_effect=too_old))
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: "sm_75 sm_80", raising=False)
    problem = problem_with(CUDA)
    assert "too old (found version 12020)" in problem
    assert "driver of series 580 or later, a card of sm_75 or later" in problem


def test_a_full_card_is_named_so(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (3 * GIB, 80 * GIB))
    assert problem_with(CUDA) == "is full: other processes leave 3.0 of its 80 GiB free."


def test_bad_cards_are_named_and_hidden(monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("harness"), "handlers", [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,2,7")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(devices, "_try_in_child", lambda index, name: Gpu(name, "is full." if index == 1 else ""))
    assert [gpu.name for gpu in survey.__wrapped__() if gpu.problem] == ["2"]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,7"
    assert "GPU 2 is full. It is left out." in caplog.text


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_card_that_is_counted_but_not_there():
    assert devices._try_in_child(0, "0").problem.startswith("cannot be used")
