"""Of two files with the same name, one is read and the other is listed as skipped."""

import tarfile
import unicodedata
import zipfile

import pytest

from cnasv.client.packing import iter_dataset_parts
from nas_core.data.ingest.pipeline import inspect_dataset
from nas_core.data.sources import gather_images, open_source
from tests.samples import make_noise_files, write_directory, write_tar, write_zip

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "a/é.png") for form in ("NFC", "NFD"))
FILES = make_noise_files([*(f"{c}/{i}.png" for c in "ab" for i in range(5)), COMPOSED, DECOMPOSED])
REASON = "another file has the same name, and is read instead"


def upload_directory(path, files):
    directory = write_directory(path.with_name("directory"), files)
    path.write_bytes(b"".join(iter_dataset_parts(directory)))
    return path


def get_skipped(path):
    return [(entry.file, entry.reason) for entry in inspect_dataset(path).skipped]


@pytest.mark.parametrize("write", [write_directory, write_zip, write_tar, upload_directory])
def test_one_of_two_unicode_spellings_is_listed(write, tmp_path):
    path = write(tmp_path / "data", FILES)
    assert get_skipped(path) == [(f"{COMPOSED} (duplicate name 1)", REASON)]
    assert sum(inspect_dataset(path).splits.values()) == 11


@pytest.mark.parametrize("names", [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_the_same_spelling_is_read_in_any_archive_order(names, tmp_path):
    with open_source(write_zip(tmp_path / "data", {name: FILES[name] for name in names})) as source:
        assert source.read_bytes(COMPOSED) == FILES[COMPOSED]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_earlier_zip_members_of_one_name_are_listed(tmp_path):
    path = write_zip(tmp_path / "data", dict(list(FILES.items())[:10]))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("a/0.png", FILES[COMPOSED])
        archive.writestr("a/0.png", FILES[DECOMPOSED])
    assert get_skipped(path) == [(f"a/0.png (duplicate name {n})", REASON) for n in (1, 2)]
    with open_source(path) as source:
        assert source.read_bytes("a/0.png") == FILES[DECOMPOSED]


def test_tar_links_of_one_name_are_listed(tmp_path):
    path = write_tar(tmp_path / "data", dict(list(FILES.items())[:10]))
    with tarfile.open(path, "a") as archive:
        for target in ("0.png", "1.png"):
            link = tarfile.TarInfo("a/link.png")
            link.type = tarfile.SYMTYPE
            link.linkname = target
            archive.addfile(link)
    assert get_skipped(path) == [("a/link.png (duplicate name 1)", REASON)]


def test_prediction_keeps_both_files(tmp_path):
    images = gather_images([write_directory(tmp_path, FILES)])
    assert sorted(content for _, content in images.read_files(images.files)) == sorted(
        FILES.values()
    )
