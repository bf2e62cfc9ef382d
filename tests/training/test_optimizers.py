"""The library's optimizers, compared with torch's classes, which are too slow to import."""

import subprocess
import sys
from functools import partial

import pytest
import torch

from nas_core.training.optimizers import Adam, Sgd

OPTIMIZER_PAIRS = {
    "sgd": (partial(Sgd, momentum=0.9), partial(torch.optim.SGD, momentum=0.9)),
    "adamw": (Adam, torch.optim.AdamW),
    "adam": (
        partial(Adam, betas=(0.5, 0.99), decoupled=False),
        partial(torch.optim.Adam, betas=(0.5, 0.99)),
    ),
}


@pytest.mark.parametrize("name", OPTIMIZER_PAIRS)
def test_optimizer_matches_torch_across_state_reloads(name):
    torch.manual_seed(0)
    weights = [torch.randn(4, 3, 2, 2).to(memory_format=torch.channels_last), torch.randn(5)]
    reference_weights = [weight.clone() for weight in weights]
    make_optimizer = partial(OPTIMIZER_PAIRS[name][0], weights, 0.2, weight_decay=0.1)
    optimizer = make_optimizer()
    reference = OPTIMIZER_PAIRS[name][1](reference_weights, 0.1, weight_decay=0.1)
    for step in range(5):
        reference.zero_grad()
        pairs = list(zip(weights, reference_weights, strict=True))
        for weight, reference_weight in pairs[: 1 + step % 2]:
            weight.grad = torch.randn_like(weight)
            reference_weight.grad = weight.grad.clone()
        optimizer.step(0.5)
        reference.step()
        stored = [
            (n, {k: t.contiguous() for k, t in state.items()})
            for n, state in optimizer.dump_state()
        ]
        optimizer = make_optimizer()
        optimizer.load_state(stored)
    torch.testing.assert_close(weights, reference_weights)


def test_short_job_does_not_import_the_compiler(shapes_directory, tmp_path):
    code = """if True:
        import sys, nas_core
        nas_core.train(*sys.argv[1:], strategy="darts", space={"nodes": 1, "cells": 1}, steps=10)
        print(sorted({"torch._dynamo", "sympy"} & set(sys.modules)))"""
    command = [sys.executable, "-c", code, shapes_directory, tmp_path]
    assert subprocess.check_output(command, text=True) == "[]\n"
