"""Write this version's fixtures into tests/stored/VERSION: `python -m tests.stored.make`.

Run it once for each release. It skips archives that exist, and those are never changed.
"""

import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.stored.library import write_checkpoints, write_segmenter
from tests.stored.service import write_cluster, write_embedded, write_interrupted_run

WRITERS = {
    "embedded": write_embedded,
    "cluster": write_cluster,
    "run": write_interrupted_run,
    "checkpoints": write_checkpoints,
    "segmenter": write_segmenter,
}

if __name__ == "__main__":
    release_directory = Path(__file__).with_name(version("cnasv"))
    for name, write in WRITERS.items():
        if (release_directory / f"{name}.tar.gz").exists():
            continue
        with TemporaryDirectory() as output, TemporaryDirectory() as scratch:
            write(Path(output), Path(scratch))
            shutil.make_archive(str(release_directory / name), "gztar", output)
