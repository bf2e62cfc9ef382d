#!/bin/sh
# Creates a virtual environment at $1, replacing any there, with the Python in .python-version.
# It uses $PYTHON or an installed interpreter of that version, and otherwise fetches one with uv.
set -eu
version="$(cat "$(dirname "$0")/../.python-version")"
case "$1" in /*) target="$1" ;; *) target="$PWD/$1" ;; esac
if [ -n "$(ls -A "$target" 2>/dev/null)" ] && [ ! -f "$target/pyvenv.cfg" ]; then
    echo "$target exists and is not a virtual environment." >&2
    exit 1
fi

has_version() {
    "$1" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

if [ -n "${PYTHON:-}" ] && ! has_version "$PYTHON"; then
    echo "PYTHON must be a Python $version interpreter, got $PYTHON." >&2
    exit 1
fi
for python in "${PYTHON:-python$version}" python3; do
    if has_version "$python" && "$python" -m venv --clear "$target"; then
        exit 0
    fi
done

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" # In the checkout, pyenv's python3 fails if it lacks the version in .python-version.
echo "Python $version is not on PATH. Fetching it with uv." >&2
if ! uv="$(command -v uv)"; then
    uv="$scratch/venv/bin/uv"
    { python3 -m venv venv && venv/bin/python -m pip install --quiet uv; } || true
fi
if [ -x "$uv" ] && "$uv" venv --quiet --clear --seed --python "$version" "$target"; then
    exit 0
fi

rm -rf "$target"
cat >&2 <<MESSAGE
CNASV needs Python $version, the latest that ONNX Runtime supports, and could not fetch it.
Install it in one of these ways, then run this command again:
    apt install python$version-venv
    dnf install python$version
    brew install python@$version
    conda create --name cnasv python=$version && conda activate cnasv
MESSAGE
exit 1
