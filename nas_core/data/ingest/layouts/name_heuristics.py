"""Infers a file's or directory's split and role from the words in its name."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal

from nas_core.data.ingest.paths import get_base_name, get_stem
from nas_core.schema.reports import Split

Role = Literal["image", "mask"]

SPLIT_BY_WORD: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "evaluation", "holdout"], "test"),
}
MASK_WORD_REGEX = (
    "masks?|labels?|lbls?|annotations?|annots?|annos?|anns?|gts?|ground|truths?|segmentations?"
    "|segs?|trimaps?"
)
_IMAGE_WORD_REGEX = "images?|imgs?|frames?|rgb|originals?|photos?|pictures?|inputs?|raw"
_STOP_WORD_REGEX = "dir|folder|sets?|data|class|jpe?g|png|tiff?|split|list|all"
_PREDICTION_WORDS = {
    "pred",
    "predict",
    "prediction",
    "predictions",
    "inference",
    "unlabeled",
    "unlabelled",
}

_MASK_WORD = re.compile(MASK_WORD_REGEX)
_IMAGE_WORD = re.compile(_IMAGE_WORD_REGEX)
_GENERIC_WORD = re.compile(
    "|".join(
        [
            *sorted(SPLIT_BY_WORD, key=len, reverse=True),
            MASK_WORD_REGEX,
            _IMAGE_WORD_REGEX,
            _STOP_WORD_REGEX,
        ]
    )
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_NUMBER = re.compile(r"\d+")
_LABEL_MAP_WORD = re.compile(
    "class(es)?|labels?|categor(y|ies)|names?|colou?rs?|palette|legend|codes"
)
_LABEL_MAP_STOP_WORD = re.compile(
    r"map(ping)?|dict|ids?|index|num|to|rgb|seg|mask|list|values|[\d _.-]"
)
_LABEL_MAP_PREFIX = re.compile(
    r".*?[ _.-](?=class|label|categor|colou?r|palette|legend)", re.IGNORECASE
)
_NUMBERED_CLASS = re.compile(
    r"((class|label|cat|category|grade|level|type|c)[ _-]?\d+|\d\d?)", re.IGNORECASE
)


@lru_cache(1 << 16)
def tokenize_name(name: str) -> tuple[str, ...]:
    """Return the case-folded words: two for 'trainLabels' and 'trainannot', one for 'trainers'."""
    words: list[str] = []
    for word in map(str.casefold, _WORD.findall(name)):
        parts = _GENERIC_WORD.findall(word)
        words += parts if "".join(parts) == word else [word]
    if len(words) == 2 and _GENERIC_WORD.fullmatch(words[0]):  # imagesTr and labelsTs
        words[1] = {"tr": "train", "ts": "test"}.get(words[1], words[1])
    return tuple(words)


def parse_split(name: str) -> Split | None:
    """Return the split of a name that mentions exactly one: 'Train', 'seg_train', 'val2017'."""
    splits = _find_splits(name)
    return splits.pop() if len(splits) == 1 else None


def parse_listed_split(name: str) -> Split | None:
    """Return the split of a list's name or a table's cell, where 'trainval' means training."""
    return "train" if _find_splits(name) == {"train", "val"} else parse_split(name)


def _find_splits(name: str) -> set[Split]:
    return {SPLIT_BY_WORD[word] for word in tokenize_name(name) if word in SPLIT_BY_WORD}


def parse_role(name: str) -> Role | None:
    """Return whether `name` has a word for masks or, failing that, for images."""
    words = tokenize_name(name)
    if any(map(_MASK_WORD.fullmatch, words)):
        return "mask"
    return "image" if any(map(_IMAGE_WORD.fullmatch, words)) else None


def is_generic_name(name: str) -> bool:
    """Return whether `name` has only words such as 'train', 'masks' and 'set', so is no class."""
    words = tokenize_name(name)
    has_only_generic_words = bool(words) and all(map(_GENERIC_WORD.fullmatch, words))
    return has_only_generic_words and not _NUMBERED_CLASS.fullmatch(name)


def is_prediction_directory(name: str) -> bool:
    """Return whether `name` denotes unlabelled images, as 'seg_pred' does."""
    specific_words = [word for word in tokenize_name(name) if not _GENERIC_WORD.fullmatch(word)]
    return len(specific_words) == 1 and specific_words[0] in _PREDICTION_WORDS


def is_label_map_name(path: str) -> bool:
    """Match names such as classes.txt, label_colors.txt, id2label.json and obj.names."""
    remainder, match_count = _LABEL_MAP_WORD.subn("", get_stem(path).casefold())
    if match_count and not _LABEL_MAP_STOP_WORD.sub("", remainder):
        return True
    return path.endswith(".names")


def is_prefixed_label_map_name(path: str) -> bool:
    """Match names such as roads_class_dict.csv, but not train_labels.csv."""
    name = get_base_name(path)
    prefix = _LABEL_MAP_PREFIX.match(name)
    return bool(prefix and not _find_splits(prefix[0]) and is_label_map_name(name[prefix.end() :]))


def strip_split_words(name: str) -> str:
    """Return a key that is equal across splits, as for 'train_masks' and 'ValMask'."""
    words = [word.removesuffix("s") for word in tokenize_name(name) if word not in SPLIT_BY_WORD]
    return " ".join(words + _NUMBER.findall(name))


def look_like_ids(names: Collection[str]) -> bool:
    """Return whether `names` are ids such as 'patient_07', unlike 'class_2', '7' and 'pug'."""
    if not all(map(_NUMBER.search, names)) or all(map(_NUMBERED_CLASS.fullmatch, names)):
        return False
    digit_count = sum(map(str.isdigit, "".join(names)))
    return len(set(map(tokenize_name, names))) == 1 or digit_count >= 0.4 * sum(map(len, names))
