#!/bin/sh
# Installs torch's CPU build for the interpreter $1, on Linux without an NVIDIA GPU. PyPI's build
# for Linux brings 5 GB of CUDA libraries; it is installed with CNASV if this script installs none.
# TORCH_BUILD=cpu or TORCH_BUILD=cuda overrides the detection. TORCH_CPU_INDEX names a mirror.
set -eu
case "${TORCH_BUILD:-}" in
    cuda) exit 0 ;;
    cpu) ;;
    "") if [ "$(uname)" != Linux ] || nvidia-smi --list-gpus >/dev/null 2>&1; then exit 0; fi ;;
    *) echo "TORCH_BUILD must be cpu or cuda, got $TORCH_BUILD." >&2; exit 1 ;;
esac

index="${TORCH_CPU_INDEX:-https://download.pytorch.org/whl/cpu}"
# --isolated and the empty configuration file keep other indexes from supplying the CUDA build.
if output="$(PIP_CONFIG_FILE=/dev/null "$1" -m pip install --isolated --disable-pip-version-check \
    --no-deps --retries 1 --constraint "$(dirname "$0")/../constraints.txt" \
    --index-url "$index" torch 2>&1)"; then
    exit 0
fi
if [ "${TORCH_BUILD:-}" = cpu ]; then
    echo "$output" >&2
    exit 1
fi
echo "Could not get torch's CPU build from $index. Installing the CUDA build, of about 5 GB." >&2
