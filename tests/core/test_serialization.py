"""Conversion of dataclasses to and from JSON, and format upgrades."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nas_core.core.errors import InputError
from nas_core.core.serialization import (
    ByKind,
    Format,
    from_json,
    lowercase_choices,
    stored_as,
    to_json,
)


@dataclass(frozen=True)
class Circle:
    radius: float
    kind: Literal["circle"] = "circle"

    def __post_init__(self):
        if self.radius < 0:
            raise InputError("radius must not be negative")


@dataclass(frozen=True)
class Point:
    kind: Literal["point"] = "point"


@stored_as(layer_count="depth")
@dataclass(frozen=True)
class Drawing:
    layer_count: int
    shapes: tuple[Annotated[Circle | Point, ByKind()], ...] = ()
    color: Literal["red", "blue"] | None = None


SHAPES = st.builds(Point) | st.builds(Circle, st.floats(0, 1e9))
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["kind", "radius"]), inner),
    max_leaves=5,
)


@given(st.builds(Drawing, st.integers(), st.lists(SHAPES).map(tuple)))
def test_a_record_round_trips_under_its_stored_keys(drawing):
    stored = to_json(drawing)
    assert set(stored) == {"depth", "shapes", "color"}
    assert from_json(Drawing, stored, "drawing") == drawing


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"depth": "3"}, "drawing.depth must be a whole number, not '3'."),
        ({"depth": True}, "drawing.depth must be a whole number, not True."),
        ({"color": "green"}, "drawing.color must be one of red, blue, not 'green'."),
        ({"colour": "red"}, "drawing: Unknown name 'colour'. Did you mean 'color'?"),
        ({"shapes": [{}]}, "drawing.shapes[0] has no known kind: {}."),
        ({"shapes": [{"kind": "circle"}]}, "drawing.shapes[0] has no 'radius'."),
        ({"shapes": [{"kind": "point", "x": 1}]}, "drawing.shapes[0]: Unknown name 'x'."),
        ({"shapes": [{"kind": "circle", "radius": -1}]}, "radius must not be negative"),
    ],
)
def test_an_error_names_the_path_and_the_value(values, message):
    with pytest.raises(InputError) as raised:
        from_json(Drawing, {"depth": 1} | values, "drawing")
    assert str(raised.value) == message


@given(JSON_VALUES)
def test_any_value_gives_a_record_or_an_input_error(shapes):
    try:
        drawing = from_json(Drawing, {"depth": 1, "shapes": shapes}, "drawing")
    except InputError:
        return
    assert len(drawing.shapes) == len(shapes)


def test_only_choices_are_lowercased():
    values = {"color": "RED", "other": "RED"}
    assert lowercase_choices(Drawing, values) == {"color": "red", "other": "RED"}


def test_upgrades_run_from_the_stored_version():
    file_format = Format("file", [lambda old: old | {"a": 1}, lambda old: old | {"b": 2}])
    assert file_format.upgrade({"version": 1}) == {"version": 3, "a": 1, "b": 2}
    assert file_format.upgrade({"version": 2}) == {"version": 3, "b": 2}
    for version in (0, 4, "1", None):
        with pytest.raises(InputError, match="reads up to 3"):
            file_format.upgrade({"version": version})
