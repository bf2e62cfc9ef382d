"""One small dataset, saved in every classification layout."""

import gzip
import io

import numpy as np

from tests.samples import encode_image, make_noise, write_zip

NAMES = ["ant", "bee", "big cat"]
SPLITS = {"train": range(15), "val": range(15, 21), "test": range(21, 27)}
IMAGES = np.stack([make_noise(seed, (32, 32))[..., :1].repeat(3, 2) for seed in range(27)])
LABELS = np.arange(27) % 3
PNG = [encode_image(image) for image in IMAGES]
ROWS = [(i, NAMES[LABELS[i]], split) for split, members in SPLITS.items() for i in members]
NAMES_FILE = {"classes.txt": "\n".join(NAMES).encode()}
IGNORED_FILES = {
    "__MACOSX/._a.png": b"x",
    ".DS_Store": b"x",
    "a/Thumbs.db": b"x",
    "README.md": b"# Hi",
}


def make_image_files(pattern, rows=ROWS):
    return {pattern.format(i=i, c=name, s=split): PNG[i] for i, name, split in rows}


def make_table(header, pattern, rows=ROWS, only_split=None):
    """In patterns, i is the image's index, c its class, n that class's index and s its split."""
    lines = [
        pattern.format(i=i, c=c, s=s, n=LABELS[i]) for i, c, s in rows if only_split in (None, s)
    ]
    return "\n".join(filter(None, [header, *lines])).encode()


def make_split_tables(name, header, pattern):
    return {name.format(s=split): make_table(header, pattern, only_split=split) for split in SPLITS}


def encode_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def make_array_files(image_name, label_name, pixels=IMAGES, labels=LABELS):
    return {
        f"{name.format(split)}.npy": encode_npy(array[list(members)])
        for split, members in SPLITS.items()
        for name, array in [(image_name, pixels), (label_name, labels)]
    }


def encode_idx(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(np.uint8).tobytes()


def encode_zip(files):
    return write_zip(io.BytesIO(), files).getvalue()


def make_one_hot_table(split):
    rows = (f"{i}.png, " + ", ".join(map(str, np.eye(3)[LABELS[i]])) for i in SPLITS[split])
    return "\n".join(["filename, " + ", ".join(NAMES), *rows]).encode()


FLAT_IMAGE_FILES = make_image_files("images/{i:03}.png")
LAYOUTS = {
    "class above split": make_image_files("{c}/{s}/{i}.png"),
    "repeated directory names": make_image_files("a b/数据/{s}/{s}/{c}/é{i}.PNG"),
    "an extra directory level": make_image_files("{s}/images/{c}/{i}.png"),
    "directories and lists": make_image_files("images/{c}/{i}.png")
    | make_split_tables("meta/{s}.txt", "", "{c}/{i}"),
    "table": FLAT_IMAGE_FILES
    | {"labels.csv": make_table("file,label,split", "images/{i:03}.png,{c},{s}")},
    "table without zeros": FLAT_IMAGE_FILES
    | {"x.tsv": make_table("\tid\tKind\tSet", "{n}{i}0\t{i}\t{c}\t{s}")},
    "table of names and numbers": FLAT_IMAGE_FILES
    | {"t.csv": make_table("class_id;path;class_name;part", "{n};C:\\my\\{i:03}.png;{c};{s}")},
    "one table per split": FLAT_IMAGE_FILES
    | make_split_tables("{s}.csv", "image,breed", "{i:03},{c}"),
    "numbers and names": FLAT_IMAGE_FILES
    | make_split_tables("{s}.txt", "", "{i:03}.png {n}")
    | NAMES_FILE,
    "one-hot": make_image_files("{s}/{i}.png")
    | {f"{s}/_classes.csv": make_one_hot_table(s) for s in SPLITS},
    "table over parts": {f"part_{i % 2}/{i}.png": PNG[i] for i in range(27)}
    | {"meta.csv": make_table("image,label,split", "{i},{c},{s}")},
    "table over splits": make_image_files("ct_{s}/{i}.png")
    | {"labels.txt": make_table("", "{i}.png,{c}")},
    "table of equal file names": make_image_files("scans/p{i}/study1/view.png")
    | {"t.csv": make_table("path,label,split", "/old/scans/p{i}/study1/view.png,{c},{s}")},
    "table with ids of its own": FLAT_IMAGE_FILES
    | {
        "t.csv": "\n".join(
            ["id,image_id,label,split", *(f"{26 - i},{i},{c},{s}" for i, c, s in ROWS)]
        ).encode()
    },
    "table with notes": FLAT_IMAGE_FILES
    | {"labels.csv": make_table("id,note,label,split", "{i},note {i},{c},{s}")},
    "holdout lists": FLAT_IMAGE_FILES
    | {"train.csv": make_table("file,label", "{i},{c}")}
    | {f"{s}_ids.txt": make_table("", "{i}", only_split=s) for s in ("val", "test")},
    "table that agrees": make_image_files("{s}/{c}/{i}.png")
    | {"all.csv": make_table("n,path", "{n},{i}.png")},
    "table for the test directory": make_image_files("train/{c}/{i}.png", ROWS[:15])
    | make_image_files("{s}/{i}.png", ROWS[15:])
    | make_split_tables("{s}.csv", "width,ClassId,Path", "32,{c},{i}.png"),
    "nested archives": {
        f"{s}.zip": encode_zip(make_image_files("{c}/{i}.png", ROWS[m.start : m.stop]))
        for s, m in SPLITS.items()
    },
    "keras": make_array_files("x_{}", "y_{}") | {"class_names.npy": encode_npy(np.array(NAMES))},
    "medmnist": make_array_files("{}_images", "{}_labels", IMAGES[..., 0], LABELS[:, None])
    | NAMES_FILE,
    "floats, channels first, one-hot": NAMES_FILE
    | make_array_files("X_{}", "Y_{}", IMAGES.transpose(0, 3, 1, 2) / 255, np.eye(3)[LABELS]),
    "npz in a directory": {
        "my.npz": encode_zip(make_array_files("x_{}", "y_{}", labels=np.array(NAMES)[LABELS]))
    },
    "idx": NAMES_FILE
    | {
        f"{split.replace('test', 't10k')}-{kind}-ubyte.gz": gzip.compress(
            encode_idx(array[list(members)])
        )
        for split, members in SPLITS.items()
        for kind, array in [("images-idx3", IMAGES[..., 0]), ("labels-idx1", LABELS)]
    },
}


EXPECTED = {
    split: sorted((IMAGES[i].tobytes(), NAMES[LABELS[i]]) for i in members)
    for split, members in SPLITS.items()
}


def prefix_paths(directory, files):
    return {f"{directory}/{name}": content for name, content in files.items()}
