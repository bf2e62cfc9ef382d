"""Compare training throughput through the service with a plain loop on the same network.

The plain loop has the same batch size, precision and optimizers, and its data in memory. It does
not augment, validate, checkpoint or report. They alternate, because a machine's speed drifts.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import torch

from nas_core.core.serialization import from_json
from nas_core.nn.inputs import autocast
from nas_core.nn.network import Network
from nas_core.schema.plan import Plan
from nas_core.training.device_profile import get_default_device
from nas_core.training.memory import retain_freed_memory
from nas_core.training.optimizers import make_optimizers


def measure_service_throughput(dataset: str, seconds: int) -> tuple[float, Plan]:
    """Run a baseline job, and return its images per second and its plan."""
    with TemporaryDirectory() as output_directory:
        options = ["--out", output_directory, "--strategy", "baseline", "--budget", f"{seconds}s"]
        command = [sys.executable, "-m", "cnasv", "run", dataset, *options]
        subprocess.run(command, check=True, capture_output=True)
        report = json.loads(Path(output_directory, "report.json").read_bytes())
    return report["images_per_second"], from_json(Plan, report["plan"], "plan")


def measure_plain_loop_throughput(plan: Plan, seconds: float) -> float:
    """Return the images per second of a minimal training loop on the plan's network."""
    device = get_default_device()
    network = Network(plan.initial_blueprint).to(device)
    trainable_parameters = [
        parameter for parameter in network.parameters() if parameter.requires_grad
    ]
    optimizers = make_optimizers(
        trainable_parameters, plan.final.recipe, getattr(torch, plan.precision)
    )
    images = torch.randint(
        256, (20_000, *plan.initial_blueprint.size, 3), dtype=torch.uint8, device=device
    )
    labels = torch.randint(2, (len(images),), device=device)
    image_count = 0
    start = time.monotonic()
    while time.monotonic() - start < seconds:
        indices = torch.randint(len(images), (plan.final.batch_size,), device=device)
        with autocast(device, plan.precision):
            logits = network(images[indices].permute(0, 3, 1, 2).float())
        loss = torch.nn.functional.cross_entropy(logits.float(), labels[indices])
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        image_count += plan.final.batch_size
    loss.item()  # Synchronizes with the GPU.
    return image_count / (time.monotonic() - start)


@retain_freed_memory()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--seconds", type=int, default=45)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    service_throughputs = []
    plain_throughputs = []
    for _ in range(arguments.rounds):
        throughput, plan = measure_service_throughput(arguments.dataset, arguments.seconds)
        service_throughputs.append(throughput)
        plain_throughputs.append(measure_plain_loop_throughput(plan, arguments.seconds / 2))
    ratio = mean(
        service / plain
        for service, plain in zip(service_throughputs, plain_throughputs, strict=True)
    )
    print(
        json.dumps(
            {
                "service_images_per_second": service_throughputs,
                "bare": plain_throughputs,
                "ratio": ratio,
            }
        )
    )


if __name__ == "__main__":
    main()
