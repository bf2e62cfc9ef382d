"""Fine-tuning a pretrained ResNet, checked against a reference implementation in plain torch."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn

import nas_core
from nas_core import JobOptions
from nas_core.core.errors import InputError
from nas_core.networks.operations import Image
from nas_core.networks.resnet import IMAGENET_MEAN, IMAGENET_STD
from nas_core.nn.network import Network
from nas_core.nn.pretrained import load_pretrained
from nas_core.planning.planner import check_feasible, make_plan
from nas_core.planning.pretrained import RECOMMENDED_MODEL, locate_weights, read_resnet
from nas_core.planning.sources.resnet import ResNetSource
from nas_core.training.trial import Trial
from tests.planning.test_planner import LAPTOP_PROFILE, make_dataset_report


def add_convolution(module, number, in_channels, out_channels, kernel, stride=1):
    module.add_module(
        f"conv{number}",
        nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False),
    )
    module.add_module(f"bn{number}", nn.BatchNorm2d(out_channels))


class Block(nn.Module):
    def __init__(self, in_channels, out_channels, stride, kernels):
        super().__init__()
        self.depth = len(kernels)
        self.downsample = nn.Identity()
        for index, kernel in enumerate(kernels):
            conv_stride = stride if index == kernels.index(3) else 1
            add_convolution(
                self,
                index + 1,
                out_channels if index else in_channels,
                out_channels,
                kernel,
                conv_stride,
            )
        if in_channels != out_channels:
            projection = nn.Conv2d(in_channels, out_channels, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(out_channels))

    def forward(self, x):
        y = x
        for n in range(1, self.depth + 1):
            y = getattr(self, f"bn{n}")(getattr(self, f"conv{n}")(F.relu(y) if n > 1 else y))
        return F.relu(y + self.downsample(x))


def save_reference_resnet(directory, kernels=(3, 3)):
    model = nn.Sequential()
    add_convolution(model, 1, 3, 8, 7, 2)
    model.add_module("stem", nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)))
    for n in range(1, 5):
        first_block = Block(8 * max(1, n - 1), 8 * n, min(n, 2), kernels)
        model.add_module(f"layer{n}", nn.Sequential(first_block, Block(8 * n, 8 * n, 1, kernels)))
    model(torch.randn(8, 3, 64, 64))
    directory.mkdir()
    save_file(model.state_dict(), directory / "model.safetensors")
    return model.eval(), directory / "model.safetensors"


@pytest.mark.parametrize("kernels", [(3, 3), (1, 3, 1)])
def test_blueprint_matches_the_reference_resnet(kernels, tmp_path):
    model, weights_path = save_reference_resnet(tmp_path / "model", kernels)
    resnet = read_resnet(weights_path)
    network = Network(resnet.build_blueprint("classification", Image(47, 61), 3, 4))
    load_pretrained(network, ResNetSource(resnet, weights_path).get_weights())
    pixels = torch.rand(2, 3, 47, 61)
    mean, std = (torch.tensor(v).view(3, 1, 1) for v in (IMAGENET_MEAN, IMAGENET_STD))
    expected = model((pixels - mean) / std).mean((2, 3), keepdim=True)
    torch.testing.assert_close(network.eval()(255 * pixels, until="features"), expected)


@pytest.mark.parametrize(
    ("directory", "strategy"), [("shapes_directory", "evolution"), ("scenes_directory", "auto")]
)
def test_pretrained_directory_is_fine_tuned_and_exported(directory, strategy, request, tmp_path):
    model, weights_path = save_reference_resnet(tmp_path / "model")
    options = {"pretrained": str(weights_path.parent), "strategy": strategy, "steps": 60}
    report = nas_core.train(request.getfixturevalue(directory), tmp_path / "out", **options)
    assert (len(report.candidates) > 5) == (strategy == "evolution")
    tuned = nas_core.load(tmp_path / "out").network.weights()["conv1.conv.weight"]
    assert 0.9 < F.cosine_similarity(tuned.flatten(), model.conv1.weight.flatten(), dim=0) < 1


def test_max_params_removes_resnet_stages(tmp_path):
    resnet = read_resnet(save_reference_resnet(tmp_path / "m")[1])
    data = make_dataset_report([50] * 3, (200, 200))
    plan = make_plan(
        data,
        JobOptions(pretrained="m", max_params=20_000),
        LAPTOP_PROFILE,
        source=ResNetSource(resnet),
    )
    assert (
        "layer2-1-sum" in plan.initial_blueprint.by_id
        and "layer3-0-sum" not in plan.initial_blueprint.by_id
    )


def test_pretraining_is_recommended_only_for_few_large_images_and_enough_budget():
    def is_recommended(counts, side, **options):
        plan = make_plan(
            make_dataset_report(counts, (side, side)), JobOptions(**options), LAPTOP_PROFILE
        )
        return RECOMMENDED_MODEL in " ".join(plan.reasons)

    assert is_recommended([100] * 3, 200)
    assert not is_recommended([100] * 3, 28)
    assert not is_recommended([50_000] * 3, 200)
    assert not is_recommended([800] * 3, 200, budget="3m")
    for options in ({"budget": "1m"}, {"max_params": 2_000_000}, {"max_latency_ms": 5}):
        assert not is_recommended([100] * 3, 200, **options)


@pytest.fixture(scope="module")
def small_resnet(tmp_path_factory):
    return read_resnet(save_reference_resnet(tmp_path_factory.mktemp("resnet") / "model")[1])


@given(
    seconds=st.integers(1, 3600),
    size=st.tuples(st.integers(100, 256), st.integers(100, 256)),
    image_count=st.integers(10, 50_000),
)
def test_short_budget_reduces_epochs_and_not_resolution(small_resnet, seconds, size, image_count):
    data = make_dataset_report([image_count] * 3, size)
    options = JobOptions(pretrained="model", budget=f"{seconds}s")
    slow_device = replace(LAPTOP_PROFILE, macs_per_second=1e8)
    height, width = make_plan(
        data, options, slow_device, source=ResNetSource(small_resnet)
    ).initial_blueprint.size
    assert height * width >= 95**2


def test_long_budget_increases_the_resolution(small_resnet):
    data = make_dataset_report([300] * 3, (256, 256))
    plan = make_plan(
        data,
        JobOptions(pretrained="model", budget="1h"),
        LAPTOP_PROFILE,
        source=ResNetSource(small_resnet),
    )
    assert plan.initial_blueprint.size == (224, 224)


def test_a_new_head_learns_faster_than_the_pretrained_layers(small_resnet):
    data = make_dataset_report([50] * 3, (16, 16))
    plan = make_plan(
        data, JobOptions(pretrained="model"), LAPTOP_PROFILE, source=ResNetSource(small_resnet)
    )
    trial = Trial(Network(plan.initial_blueprint), replace(plan.final, length=1), "float32")
    before = [weight.detach().clone() for weight in trial.parameters]
    trial.apply_gradients([torch.ones_like(weight) for weight in trial.parameters], progress=0.5)
    updates = [(old - new).mean().item() for old, new in zip(before, trial.parameters, strict=True)]
    assert updates[-1] == pytest.approx(10 * updates[0], rel=0.05)


@pytest.mark.parametrize("name", ["../model", "..", "/etc", "a/b/c", "missing"])
def test_pretrained_name_cannot_escape_the_pretrained_directory(name, tmp_path):
    save_reference_resnet(tmp_path / "model")
    (tmp_path / "pretrained").mkdir()
    with pytest.raises(InputError, match="neither a name"):
        locate_weights(name, tmp_path / "pretrained")


def test_unsupported_or_corrupt_weights_are_rejected(tmp_path):
    save_file(
        {"blocks.0.attn.qkv.weight": torch.zeros(2)}, weights_path := tmp_path / "model.safetensors"
    )
    with pytest.raises(InputError, match="must be a plain ResNet"):
        read_resnet(weights_path)
    weights_path.write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="damaged"):
        read_resnet(weights_path)


def test_feasibility_of_a_pretrained_job_ignores_the_scratch_backbone(tmp_path):
    resnet = read_resnet(save_reference_resnet(tmp_path / "model")[1])
    data = make_dataset_report([50] * 3, (200, 200))
    options = JobOptions(pretrained="model", max_params=100)
    check_feasible(data, options)
    with pytest.raises(InputError, match="first stage of the pretrained model"):
        check_feasible(data, options, resnet)
