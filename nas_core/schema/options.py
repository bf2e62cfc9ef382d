"""The options of a job. The API schema and the command-line flags are generated from them."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, get_args

from nas_core.core.errors import InputError
from nas_core.core.serialization import format_unknown_name, from_json, lowercase_choices
from nas_core.schema.strategies import (
    BUILT_IN_STRATEGIES,
    DEFAULT_STRATEGY,
    FIXED_ARCHITECTURE_STRATEGY,
    STRATEGY_SPECIFIC_OPTIONS,
    get_strategy_spec,
    list_strategies_with_option,
    list_strategies_with_preset,
)

Metric = Literal["accuracy", "balanced_accuracy", "miou", "foreground_iou"]
PresetName = Literal["eena-paper", "cnasv-paper", "darts-paper"]

DEFAULT_BUDGET = "10m"
MAX_BUDGET_DAYS = 90
MAX_OPTION_DEPTH = 16
MAX_DURATION_LENGTH = 100

_UNIT_SECONDS = {
    spelling: seconds
    for spellings, seconds in [
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    ]
    for spelling in spellings.split()
}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?|\.\d+) *([a-z]+) *")
_COUNT = re.compile(r"(\d{1,3}(?:[,_ ]\d{3}){1,6}|\d{1,20}(?:\.\d{1,6})?(?:e\+?\d\d?)?) ?([km]?)")
_COUNT_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}
_EXCLUSIVE_OPTIONS = {
    "preset": (
        *("resolution", "crop", "width", "batch_size", "learning_rate", "augmentation"),
        *("search_share", "pretrained", "compare", "both_ways"),
    ),
    "architecture": ("resolution", "crop", "width", "search_share", "pretrained"),
    "pretrained": ("width",),
}
"""For each option, the options whose values it determines."""
_STRATEGY_DESCRIPTIONS = {
    "space": "a strategy that searches cells",
    "search_share": "a strategy that searches",
}
"""For error messages about options that plug-ins accept too, so that no list is complete."""
_RANGES = {
    "steps": (1, 10**10),
    "max_params": (1, 10**12),
    "max_latency_ms": (0.001, 10**6),
    "latency_scale": (0.001, 10**4),
    "resolution": (8, 4096),
    "crop": (16, 4096),
    "width": (2, 1024),
    "batch_size": (2, 65536),
    "learning_rate": (1e-7, 10),
    "search_share": (0.05, 0.95),
    "devices": (1, 1024),
    "priority": (-1000, 1000),
    "seed": (0, 2**32 - 1),
}


def _option(default: Any, description: str) -> Any:
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """A job's options, validated on construction. None leaves the choice to the planner."""

    strategy: str | None = _option(
        None, f"One of {', '.join(BUILT_IN_STRATEGIES)}, or a plug-in's. By default auto."
    )
    budget: str | None = _option(
        None,
        f"Running time, such as 90s, 10m or 8h. {DEFAULT_BUDGET} unless steps or a preset is set.",
    )
    steps: int | None = _option(None, "Training steps instead of a time budget. Reproducible.")
    metric: Metric | None = _option(
        None, "The metric to maximize. The default depends on the task and class balance."
    )
    max_params: int | None = _option(None, "The maximum parameter count of the model.")
    max_latency_ms: float | None = _option(
        None, "The maximum latency per image, on one CPU thread."
    )
    latency_scale: float = _option(
        1.0, "How many times slower the target device is than this one, by `cnasv bench`."
    )
    pretrained: str | None = _option(
        None,
        "Fine-tune a ResNet: a Hugging Face name, such as timm/resnet18.a1_in1k, or a directory.",
    )
    compare: bool | None = _option(
        None,
        "Also train the baseline and a random network, and deliver the best of the three. "
        "By default auto does if the budget is large enough.",
    )
    flip: bool | None = _option(
        None, "Augment with horizontal flips. By default the job tests if they preserve labels."
    )
    both_ways: bool | None = _option(
        None,
        "Horizontal-flip test-time augmentation (TTA) for a classifier that trained with flips. "
        "It doubles the latency, and applies only within max_latency_ms. On by default for auto.",
    )
    augmentation: Literal["none", "light", "strong"] | None = _option(
        None, "Augmentation strength. By default it increases with the number of epochs."
    )
    resolution: int | None = _option(
        None, "The side, in pixels, that the median image is resized to."
    )
    crop: int | None = _option(None, "For segmentation: the side of a training crop, in pixels.")
    width: int | None = _option(None, "The channels of the starting network's first stage.")
    batch_size: int | None = _option(None, "Images per step, over all devices.")
    learning_rate: float | None = _option(
        None, "The peak learning rate: Muon's, or AdamW's if pretrained."
    )
    search_share: float | None = _option(
        None, "The fraction of the budget spent before final training."
    )
    space: str | dict[str, Any] | None = _option(
        None, "The cells to search: cnasv (the default), darts, or a description."
    )
    second_order: bool | None = _option(None, "For darts: the slower, more exact gradient.")
    partial_channels: bool | None = _option(
        None, "For darts: search on a quarter of the channels, as PC-DARTS does."
    )
    preset: PresetName | None = _option(None, "A paper's published settings.")
    architecture: str | dict[str, Any] | None = _option(
        None,
        "Train this network without searching: an architecture.json, an earlier job's id, "
        "or a published network's name (eena, darts-v2, cnasv-unet).",
    )
    devices: int = _option(1, "GPUs, or CPU slots, that train together.")
    priority: int = _option(
        0, "Higher starts first. Above 0 it orders only your own jobs, unless an admin sets it."
    )
    seed: int = _option(0, "Seeds every random choice.")

    def __post_init__(self) -> None:
        if self.budget is not None:
            parse_duration(self.budget)
            if self.steps is not None:
                raise InputError("Give either budget or steps, not both.")
        for name, (minimum, maximum) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not minimum <= value <= maximum:
                raise InputError(
                    f"{name} must be between {minimum:,} and {maximum:,}, not {value}."
                )
        for name in ("strategy", "space", "architecture", "pretrained"):
            _require_storable(name, getattr(self, name))
        self._check_strategy()
        self._check_exclusive_options()

    def _check_strategy(self) -> None:
        strategy = self.chosen_strategy
        spec = get_strategy_spec(strategy)
        if self.preset and self.preset not in spec.presets:
            allowed = " or ".join(list_strategies_with_preset(self.preset))
            raise InputError(
                f"The preset {self.preset} is for strategy {allowed}, not for {strategy}."
            )
        if self.preset and (self.space or self.partial_channels):
            raise InputError(
                f"The preset {self.preset} has its own search space. "
                "Omit space and partial_channels."
            )
        for name in STRATEGY_SPECIFIC_OPTIONS:
            value = getattr(self, name)
            # An empty `space` is a valid description, which leaves everything to the planner.
            is_set = value is not None if name == "space" else bool(value)
            if is_set and name not in spec.options:
                accepting = "strategy " + " or ".join(list_strategies_with_option(name))
                accepting = _STRATEGY_DESCRIPTIONS.get(name, accepting)
                raise InputError(f"{name} is for {accepting}, not for {strategy}.")

    def _check_exclusive_options(self) -> None:
        for option, excluded_names in _EXCLUSIVE_OPTIONS.items():
            for name in excluded_names:
                if getattr(self, option) and getattr(self, name):
                    raise InputError(f"Give either {option} or {name}, not both.")

    @property
    def chosen_strategy(self) -> str:
        """The `strategy` option in lower case, or else the preset's or the default strategy."""
        default = list_strategies_with_preset(self.preset)[0] if self.preset else DEFAULT_STRATEGY
        return (self.strategy or default).lower()

    @property
    def effective_strategy(self) -> str:
        """The strategy that runs. A given `architecture` is trained without a search."""
        return self.chosen_strategy if self.architecture is None else FIXED_ARCHITECTURE_STRATEGY

    @property
    def seconds(self) -> float | None:
        """The time budget, or None for a job that is counted in steps or a preset's epochs."""
        if self.budget is None and (self.steps or self.preset):
            return None
        return parse_duration(self.budget or DEFAULT_BUDGET)


def _require_storable(name: str, value: Any, depth: int = 0) -> None:
    """Reject values that Python's `json` accepts but a database's JSON column does not."""
    if isinstance(value, dict | list | tuple) and depth < MAX_OPTION_DEPTH:
        items = (*value, *value.values()) if isinstance(value, dict) else value
        for item in items:
            _require_storable(name, item, depth + 1)
        return
    is_printable_text = isinstance(value, str) and value.isprintable()
    is_storable_number = isinstance(value, int | float) and abs(value) < 2**63
    if not (is_printable_text or is_storable_number or value is None):
        raise InputError(f"{name} cannot hold {value!a:.60}.")


def read_options(values: Mapping[str, Any]) -> JobOptions:
    """Parse and validate user input: keyword arguments, flags or the contents of a file."""
    fields_by_name = {option.name: option for option in fields(JobOptions)}
    for name in values:
        if name not in fields_by_name:
            raise InputError(format_unknown_name("option", name, list(fields_by_name)))
    if isinstance(budget := values.get("budget"), int | float):
        parse_duration(str(budget))  # Raises an error that asks for the unit.
    if isinstance(count := values.get("max_params"), str | float):
        values = {**values, "max_params": _parse_count(str(count))}
    coerced = {name: _coerce_number(value, fields_by_name[name]) for name, value in values.items()}
    return from_json(JobOptions, lowercase_choices(JobOptions, coerced), "options")


def _coerce_number(value: Any, option: Field[Any]) -> Any:
    """Convert a string for a numeric option. An invalid one is left for `from_json` to reject."""
    for number_type in (int, float):
        if isinstance(value, str) and number_type in (option.type, *get_args(option.type)):
            with suppress(ValueError):
                return number_type(value)
    return value


def _parse_count(text: str) -> int:
    """Parse a count such as '200,000', '200k', '0.2M' or '2e5'."""
    if match := _COUNT.fullmatch(text.strip().lower()):
        count = Decimal(re.sub("[,_ ]", "", match[1])) * _COUNT_MULTIPLIERS[match[2]]
        # '200.000' is ambiguous: many locales use the period as a thousands separator.
        if count == int(count) and not re.fullmatch(r"\d+\.\d{3}", match[0]):
            return int(count)
    raise InputError(f"max_params must be a whole number, like 200000 or 1.5M, not {text!r:.60}.")


def load_architecture_file(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with `architecture` loaded, if it names a file or a bundle directory.

    For the user's own machine only: a server must not open paths from a request.
    """
    architecture = values.get("architecture")
    if not isinstance(architecture, str | Path):
        return dict(values)
    path = Path(architecture)
    if path.is_dir():
        path /= "architecture.json"
    is_identifier = isinstance(architecture, str) and re.fullmatch(r"[\w-]+", architecture)
    if is_identifier and not path.is_file():
        return dict(values)  # A published name or a job id.
    try:
        return {**values, "architecture": json.loads(path.read_bytes())}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the architecture in {path}: {error}.") from None


def parse_duration(text: str) -> float:
    """Return the seconds in '90s', '10 min' or '1h30m'. A number without a unit is rejected."""
    normalized = text.strip().lower()
    parts = _DURATION_PART.findall(normalized) if len(normalized) < MAX_DURATION_LENGTH else []
    has_unknown_unit = any(unit not in _UNIT_SECONDS for _, unit in parts)
    if not parts or has_unknown_unit or _DURATION_PART.sub("", normalized):
        raise InputError(f"The budget {text!r:.60} needs a number and a unit, like 90s, 10m or 8h.")
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    if not 1 <= seconds <= MAX_BUDGET_DAYS * _UNIT_SECONDS["day"]:
        raise InputError(
            f"The budget must be between 1 second and {MAX_BUDGET_DAYS} days, not {text!r:.60}."
        )
    return seconds
