"""Frozen dataclasses whose fields carry their help text and their constraints."""

import dataclasses
import functools
import inspect
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from dqn_zoo_lite.errors import ValidationError

TOPICS = ("environment", "network", "optimizer", "replay", "exploration", "evaluation", "runtime")

# A predicate of the resolved config, and its description.
Condition = tuple[Callable[[Any], Any], str]


class FieldSpec(NamedTuple):
    """One field of a `ValidatedDataclass`. `setting` describes the optional attributes."""

    name: str  # Of the flag, the keyword argument and the key in `config.json`.
    attribute_name: str
    value_type: Any  # bool, int, float, str or a tuple of one of them.
    optional: bool
    default: Any
    help: str = ""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    choices: Sequence[str] | None = None
    topic: str = ""
    value_if_absent: Any = dataclasses.MISSING
    conditions: tuple[Condition, ...] = ()


def setting(
    default: Any,
    help: str = "",
    *,
    flag_name: str | None = None,
    applies_if: Condition | None = None,
    **constraints: Any,
) -> Any:
    """Declares a dataclass field that becomes a flag.

    A subclass changes the default with a plain `name: type = value`, and inherits the rest. It adds
    a condition or a constraint by omitting `help`:

        num_atoms: int = setting(51, applies_if=(lambda c: c.distributional, "--distributional"))

    Args:
      default: the value when no flag or preset gives one. It may be `derived`.
      help: the field's meaning, with its unit.
      flag_name: replaces the attribute's name in the flag, in the keywords of `experiment.train`
        and of presets, and in `config.json`.
      applies_if: `(predicate, description)`. The field has no effect unless `predicate` is true of
        the resolved config, so a new run rejects a flag that changes it, with the message
        "--name=value has no effect: it requires <description>." A flag that repeats the default
        or the preset's value is accepted, and so is every value of a stored run.
      **constraints: `at_least`, `above`, `at_most` or `choices`; `topic`, the section of `--help`,
        one of `TOPICS`; and `value_if_absent`, the value of a run that was stored before the field
        existed, if not the default. It may be `derived`.
    """
    if unknown := constraints.keys() - FieldSpec._field_defaults.keys():
        raise TypeError(f"setting() got an unexpected keyword argument {min(unknown)!r}")
    if constraints.get("topic", "") not in ("", *TOPICS):
        raise ValueError(f"topic must be one of {', '.join(TOPICS)}, not {constraints['topic']!r}")
    declaration = constraints | {"conditions": (applies_if,) if applies_if else ()}
    declaration |= {key: value for key, value in (("help", help), ("name", flag_name)) if value}
    return dataclasses.field(default=default, metadata={"declaration": declaration})


@dataclasses.dataclass(frozen=True)
class Derived:
    """A default that is a function of other fields, until `resolve_defaults` replaces it."""

    compute: Callable[[Any], Any]
    description: str


def derived(compute: Callable[[Any], Any], description: str) -> Any:
    """A default computed from the fields that are declared before it, or that are not derived."""
    return Derived(compute, description)


def _merge_declarations(cls: type, attribute_name: str) -> dict[str, Any]:
    """Returns the arguments of a field's `setting` calls, from the base class to `cls`."""
    merged: dict[str, Any] = {"name": attribute_name, "conditions": ()}
    for base in reversed(cls.mro()):
        if attribute_name not in vars(base):
            continue
        # `dataclasses` would silently keep the inherited default in both cases.
        if "__dataclass_fields__" not in vars(base):
            raise ValidationError(
                f"{base.__qualname__} sets {attribute_name}, which has no effect without "
                "@dataclasses.dataclass(frozen=True, kw_only=True) on the class."
            )
        if attribute_name not in inspect.get_annotations(base):
            value = vars(base)[attribute_name]
            raise ValidationError(
                f"{base.__qualname__} sets {attribute_name} = {value!r}, which has no effect "
                f"without a type annotation. Write `{attribute_name}: <type> = {value!r}`."
            )
        field = vars(base)["__dataclass_fields__"][attribute_name]
        if declaration := field.metadata.get("declaration"):
            if "help" in declaration:
                merged = {"name": merged["name"], "conditions": ()}
            merged |= declaration | {"conditions": merged["conditions"] + declaration["conditions"]}
    return merged


@functools.cache
def get_field_specs(cls: type) -> tuple[FieldSpec, ...]:
    """Describes each field of a `ValidatedDataclass`, in order of declaration."""
    hints, specs = typing.get_type_hints(cls), []
    for field in dataclasses.fields(cls):
        value_type = hints[field.name]
        optional = typing.get_origin(value_type) in (types.UnionType, typing.Union)
        if optional:
            (value_type,) = set(typing.get_args(value_type)) - {type(None)}
        specs.append(
            FieldSpec(
                attribute_name=field.name,
                value_type=value_type,
                optional=optional,
                default=field.default,
                **_merge_declarations(cls, field.name),
            )
        )
    return tuple(specs)


def rename_to_attributes(cls: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces each key that is a `flag_name` of `cls` with the name of its attribute."""
    attribute_names = {spec.name: spec.attribute_name for spec in get_field_specs(cls)}
    return {attribute_names.get(name, name): value for name, value in values.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValidatedDataclass:
    """The base of every config and options class. An instance always satisfies its constraints."""

    def __post_init__(self) -> None:
        cls: type = type(self)
        for spec in get_field_specs(cls):
            value = getattr(self, spec.attribute_name)
            if isinstance(value, Derived) or (value is None and spec.optional):
                continue
            if typing.get_origin(spec.value_type) is tuple:
                item_type = typing.get_args(spec.value_type)[0]
                is_sequence = isinstance(value, Iterable) and not isinstance(value, str)
                items = value if is_sequence else [value]
                value = tuple(_validate_value(spec, item_type, item) for item in items)
            else:
                value = _validate_value(spec, spec.value_type, value)
            object.__setattr__(self, spec.attribute_name, value)

    def resolve_defaults(self) -> Self:
        """Returns a copy in which each derived default is replaced with its value."""
        resolved = self
        for name, value in vars(self).items():
            if isinstance(value, Derived):
                resolved = dataclasses.replace(resolved, **{name: value.compute(resolved)})
        return resolved


def _validate_value(spec: FieldSpec, value_type: type, value: Any) -> Any:
    """Returns `value` as `value_type`, so that 1 and 1.0 denote the same run."""

    def make_error(requirement: str) -> ValidationError:
        return ValidationError(f"--{spec.name} must be {requirement}, not {value!r}.")

    if getattr(value, "shape", None) == ():  # A NumPy or JAX scalar.
        value = value.item()
    if value_type is str and isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value_type in (int, float):
        if not isinstance(value, numbers.Real) or isinstance(value, bool):
            raise make_error(f"of type {value_type.__name__}")
        if not isinstance(value, int) and not math.isfinite(value):
            raise make_error("finite")
        if value_type is int and value % 1:
            raise make_error("an integer")
    elif not isinstance(value, value_type):
        raise make_error(f"of type {value_type.__name__}")
    converted = value_type(value)
    if spec.at_least is not None and converted < spec.at_least:
        raise make_error(f"at least {spec.at_least}")
    if spec.above is not None and converted <= spec.above:
        raise make_error(f"above {spec.above}")
    if spec.at_most is not None and converted > spec.at_most:
        raise make_error(f"at most {spec.at_most}")
    if spec.choices is not None and converted not in spec.choices:
        raise make_error("one of " + ", ".join(filter(None, spec.choices)))
    return converted
