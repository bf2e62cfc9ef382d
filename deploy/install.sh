#!/bin/sh
# Installs CNASV and Horovod into a new virtual environment at $1. Both images run this.
set -eu
source="$(dirname "$0")/.."
export PIP_NO_CACHE_DIR=1
"$source/deploy/create_venv.sh" "$1"
"$source/deploy/install_torch.sh" "$1/bin/python"
"$1/bin/python" -m pip install --constraint "$source/constraints.txt" "$source"
"$1/bin/python" "$source/deploy/build_horovod.py"
