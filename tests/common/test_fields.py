"""Field declarations and the validation of their values."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from dqn_zoo_lite.common import flags
from dqn_zoo_lite.common.fields import ValidatedDataclass, get_field_specs, setting
from dqn_zoo_lite.errors import ValidationError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parent(ValidatedDataclass):
    count: int = setting(1, "A count.", at_least=0, applies_if=(bool, "first"))
    rate: float = setting(0.5, "A rate.")
    sizes: tuple[int, ...] = setting((1, 2), "Sizes.")
    path_text: str = setting("", "A path.", flag_name="path")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("count", 1e6, 1_000_000),
        ("count", np.int64(3), 3),
        ("rate", 1, 1.0),
        ("sizes", np.array([3, 4]), (3, 4)),
        ("sizes", 64, (64,)),
        ("path_text", Path("a/b"), "a/b"),
    ],
)
def test_value_is_converted_to_declared_type(name, value, expected):
    assert repr(getattr(Parent(**{name: value}), name)) == repr(expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("count", 2.5, "--count must be an integer"),
        ("count", True, "of type int"),
        ("count", float("inf"), "finite"),
        ("rate", None, "of type float"),
        ("sizes", [1, "a"], "of type int"),
        ("path_text", 3, "--path must be of type str"),
    ],
)
def test_invalid_value_is_rejected(name, value, message):
    with pytest.raises(ValidationError, match=message):
        Parent(**{name: value})


def test_flag_name_replaces_attribute_name():
    assert flags.parse_flags(Parent, ["--path=x"], "").path_text == "x"
    with pytest.raises(ValidationError, match="Unknown flag --path_text"):
        flags.parse_flags(Parent, ["--path_text=x"], "")


def test_declaration_without_help_extends_inherited_one():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Child(Parent):
        count: int = setting(7, at_most=9, applies_if=(bool, "second"))

    spec = get_field_specs(Child)[0]
    assert (spec.default, spec.help, spec.at_least, spec.at_most) == (7, "A count.", 0, 9)
    assert [description for _, description in spec.conditions] == ["first", "second"]


def test_defaults_that_dataclasses_would_ignore_are_rejected():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Unannotated(Parent):
        rate = 1e-5

    class Undecorated(Parent):
        rate: float = 1e-5

    for base, message in ((Unannotated, "rate = 1e-05.*annotation"), (Undecorated, "@dataclasses")):

        @dataclasses.dataclass(frozen=True, kw_only=True)
        class Child(base):
            pass

        with pytest.raises(ValidationError, match=message):
            Child()
