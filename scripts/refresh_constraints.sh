#!/bin/sh
# Pins the latest release of every dependency in constraints.txt, without installing any.
set -eu
cd "$(dirname "$0")/.."

resolve() {
    .venv/bin/python -m pip install --quiet --dry-run --ignore-installed --report - "$@" \
        | .venv/bin/python -c '
import json, sys
for item in json.load(sys.stdin)["install"]:
    print("{name}=={version}".format(**item["metadata"]).lower())
'
}

pins="$(resolve '.[dev]' cloudpickle cmake setuptools wheel && resolve --no-deps openvino)"
{
    echo "# The releases that the tests use. Written by scripts/refresh_constraints.sh."
    # torch pins its own CUDA libraries, which differ between platforms.
    echo "$pins" | grep -vE '^(cnasv==|cuda-|triton==|nvidia-(cu|nccl|nv))' | LC_ALL=C sort
} > constraints.txt
