"""Build Horovod for the torch in this environment, and install it. Wheels are cached.

Horovod 0.28.1, its last release, needs a few patches to compile against current torch. With a
CUDA build of torch and a CUDA toolkit it is built for NCCL too. Otherwise, or if that build fails,
it is built for the CPU alone.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch


class Patch(NamedTuple):
    """A text replacement in one file of Horovod's source."""

    file: str
    old: str
    new: str


class BuildError(Exception):
    """A build step failed. The message gives the cause."""


SOURCE = "horovod-0.28.1"
SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"
BUILD_REQUIREMENTS = "setuptools wheel packaging numpy cloudpickle psutil pyyaml cffi cmake"
CONSTRAINTS = Path(__file__).parents[1] / "constraints.txt"
MAX_REPORTED_LINES = 3

_SPAN_HEADER = "third_party/flatbuffers/include/flatbuffers/stl_emulation.h"
_TORCH_CMAKE = "horovod/torch/CMakeLists.txt"
PATCHES = [
    Patch("CMakeLists.txt", "set(CMAKE_CXX_STANDARD 14)", "set(CMAKE_CXX_STANDARD 20)"),
    Patch(_TORCH_CMAKE, "set(CMAKE_CXX_STANDARD 14)", "set(CMAKE_CXX_STANDARD 20)"),
    Patch("horovod/common/ops/cuda/CMakeLists.txt", "CUDA_STANDARD 11)", "CUDA_STANDARD 17)"),
    Patch("setup.py", "'RelWithDebInfo'", "'Release'"),
    # Otherwise the second Gloo context ignores HOROVOD_GLOO_IFACE and binds to the host name.
    Patch(
        "horovod/common/gloo/gloo_context.cc",
        "  assert(global_context.IsEnabled());",
        "  gloo_iface_ = global_context.gloo_iface_;",
    ),
    # Workers accept only a build with the patch above, and recognise it by this version.
    Patch("horovod/__init__.py", "'0.28.1'", "'0.28.1+cnasv'"),
    # For GCC 14 and later.
    Patch(_SPAN_HEADER, "pointer const data_;", "pointer data_;"),
    Patch(_SPAN_HEADER, "const size_type count_;", "size_type count_;"),
    Patch(
        "horovod/common/group_table.h", "#include <queue>", "#include <queue>\n#include <string>"
    ),
]
CPU_PATCHES = [
    # Otherwise a CUDA build of torch makes Horovod require a working CUDA toolkit.
    Patch("cmake/Modules/FindPytorch.cmake", "(CUDA_HOME is not None)", "False"),
    Patch("CMakeLists.txt", "enable_language(CUDA)", ""),
]
BUILD_ENVIRONMENT = {
    **{f"HOROVOD_WITH_{part}": "1" for part in ("PYTORCH", "GLOO")},
    **{f"HOROVOD_WITHOUT_{part}": "1" for part in ("MPI", "TENSORFLOW", "MXNET", "NVTX")},
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
    "MAKEFLAGS": f"-j{os.cpu_count()}",
    "PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}",
}
_ERROR_LINE = re.compile(r"CMake Error.*(?:\n.*){,2}|.*(?:error|ERROR): (?!subprocess-exited).*")


def run_pip(*arguments: str | Path, environment: dict[str, str] | None = None) -> None:
    """Run pip, and raise `BuildError` with the first errors of its output if it fails."""
    result = subprocess.run(
        [sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments],
        env=os.environ | BUILD_ENVIRONMENT | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode:
        raise BuildError(summarize_errors(result.stdout))


def summarize_errors(output: str) -> str:
    """Return the first compiler, CMake or pip errors in `output`, or else its last lines."""
    errors = _ERROR_LINE.findall(output)[:MAX_REPORTED_LINES]
    lines = errors or output.splitlines()[-MAX_REPORTED_LINES:]
    return "\n".join(" ".join(line.split()) for line in lines)


def find_cuda_home() -> Path:
    """Return the toolkit directory that nvcc reports, since nvcc may be a wrapper script."""
    if not (nvcc := shutil.which("nvcc")):
        raise BuildError("nvcc is not on PATH")
    command = [nvcc, "--dryrun", "-x", "cu", "-c", os.devnull]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    if not (match := re.search(r"^#\$ _HERE_=(.+)$", output, re.MULTILINE)):
        raise BuildError(f"{nvcc} --dryrun names no toolkit directory: {summarize_errors(output)}")
    return Path(match[1]).resolve().parent


def make_nccl_environment(cuda_home: Path, library_directory: Path) -> dict[str, str]:
    """Return the variables that link against torch's NCCL, which has no unversioned library."""
    package = find_spec("nvidia") and find_spec("nvidia.nccl")
    if not package or not package.submodule_search_locations:
        raise BuildError("torch was installed without the nvidia-nccl package")
    nccl = Path(package.submodule_search_locations[0])
    (library_directory / "libnccl.so").symlink_to(nccl / "lib" / "libnccl.so.2")
    return {
        "HOROVOD_GPU_OPERATIONS": "NCCL",
        "HOROVOD_NCCL_LINK": "SHARED",
        "CUDA_HOME": str(cuda_home),  # torch would derive it from the wrapper's path.
        "HOROVOD_CUDA_HOME": str(cuda_home),
        "HOROVOD_NCCL_INCLUDE": str(nccl / "include"),
        "HOROVOD_NCCL_LIB": str(library_directory),
    }


def build_wheel(wheel_directory: Path, patches: list[Patch], cuda_home: Path | None) -> None:
    """Download, patch and compile Horovod; for NCCL too if `cuda_home` is given."""
    target = "NCCL and the CPU" if cuda_home else "the CPU"
    print(f"Building Horovod for {target}, which takes a few minutes the first time.", flush=True)
    run_pip("install", "--constraint", CONSTRAINTS, *BUILD_REQUIREMENTS.split())
    flags = ["--no-deps", "--no-build-isolation"]
    with TemporaryDirectory() as name:
        scratch = Path(name)
        requirements = scratch / "requirements.txt"
        requirements.write_text(f"{SOURCE.replace('-', '==')} --hash=sha256:{SHA256}")
        run_pip("download", *flags, "--no-binary=horovod", "-r", requirements, "--dest", scratch)
        with tarfile.open(scratch / f"{SOURCE}.tar.gz") as archive:
            archive.extractall(scratch, filter="data")
        for patch in patches:
            path = scratch / SOURCE / patch.file
            text = path.read_text()
            assert patch.old in text, f"{patch.file} has no {patch.old}"
            path.write_text(text.replace(patch.old, patch.new))
        environment = make_nccl_environment(cuda_home, scratch) if cuda_home else None
        arguments = scratch / SOURCE, "--wheel-dir", wheel_directory
        run_pip("wheel", *flags, *arguments, environment=environment)


def get_cached_wheel(cuda_home: Path | None) -> Path:
    """Return the wheel for this torch, Python and toolkit, building it if it is not cached."""
    patches = PATCHES if cuda_home else PATCHES + CPU_PATCHES
    # A wheel that was built for another torch imports with only a warning.
    inputs = torch.__version__, sysconfig.get_config_var("SOABI"), cuda_home, patches
    key = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    directory = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "cnasv" / key
    if not any(directory.glob("*.whl")):
        build_wheel(directory, patches, cuda_home)
    [wheel] = directory.glob("*.whl")
    return wheel


def select_wheel() -> Path:
    """Return an NCCL build if one is possible, and otherwise a CPU build."""
    if torch.version.cuda:
        try:
            return get_cached_wheel(find_cuda_home())
        except BuildError as error:
            print(f"Falling back to a CPU build of Horovod, without NCCL: {error}", flush=True)
    return get_cached_wheel(None)


def main() -> None:
    """Install Horovod into this environment, or exit with the build error."""
    try:
        wheel = select_wheel()
        run_pip("install", "--constraint", CONSTRAINTS, wheel)
        run_pip("install", "--force-reinstall", "--no-deps", wheel)
    except BuildError as error:
        sys.exit(f"Could not build Horovod: {error}")


if __name__ == "__main__":
    main()
