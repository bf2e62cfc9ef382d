"""Finds and unpacks the stored fixtures."""

import shutil
from pathlib import Path

RELEASES = sorted(path.name for path in Path(__file__).parent.glob("[0-9]*"))


def unpack_fixture(release, name, output_directory):
    archive = Path(__file__).with_name(release) / f"{name}.tar.gz"
    shutil.unpack_archive(archive, output_directory, filter="data")
    return output_directory
