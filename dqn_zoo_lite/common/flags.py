"""Converts a `ValidatedDataclass` to absl flags and back. Nothing is registered at import."""

import contextlib
import difflib
import sys
import typing
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from absl import flags, logging

from dqn_zoo_lite.common import fields
from dqn_zoo_lite.common.fields import Derived, FieldSpec, get_field_specs
from dqn_zoo_lite.errors import UserError, ValidationError

# Names in papers, Dopamine, Stable-Baselines3 and CleanRL, which an unknown flag may be.
_FLAG_SYNONYMS = {
    "additional_discount": ("gamma", "discount", "discount_factor"),
    "learning_rate": ("lr", "step_size"),
    "environment_name": ("env", "env_id", "env_name", "game", "game_name"),
    "replay_capacity": ("buffer_size", "memory_capacity", "replay_size"),
    "min_replay_capacity_fraction": ("learning_starts", "min_replay_history"),
    "learn_period": ("train_freq", "train_frequency", "update_period", "replay_ratio"),
    "target_network_update_period": ("target_update_interval", "target_network_frequency"),
    "n_steps": ("update_horizon", "multi_step"),
    "num_train_frames": ("total_timesteps", "num_frames", "training_steps"),
    "num_envs": ("n_envs",),
    "num_action_repeats": ("frame_skip", "frameskip"),
    "num_stacked_frames": ("frame_stack", "stack_size"),
    "max_global_grad_norm": ("max_grad_norm", "grad_clip"),
    "exploration_epsilon_end_value": ("epsilon", "epsilon_train", "exploration_final_eps", "end_e"),
    "exploration_epsilon_decay_frame_fraction": ("exploration_fraction",),
    "jax_platform_name": ("device",),
    "run_dir": ("logdir", "log_dir", "base_dir", "output_dir"),
}


class _IntegerParser(flags.IntegerParser):
    """Also accepts `1_000_000` and `1e6`."""

    def convert(self, argument: Any) -> int:
        with contextlib.suppress(ValueError):
            return int(argument)
        if not float(argument).is_integer():
            raise ValueError("not an integer")
        return int(float(argument))


class _ListParser(flags.ArgumentParser):
    """Parses a comma-separated list of one type."""

    def __init__(self, item_parser: Any) -> None:
        self._item_parser = item_parser

    def parse(self, argument: Any) -> tuple[Any, ...]:
        items = flags.ListParser().parse(argument) if isinstance(argument, str) else argument
        return tuple(self._item_parser.parse(item) for item in items if item != "")

    def flag_type(self) -> str:
        return "comma-separated list"


class _ListSerializer(flags.ArgumentSerializer):
    def serialize(self, value: Any) -> str:
        return ",".join(map(str, value))


_PARSERS: dict[type, Any] = {
    int: _IntegerParser(),
    float: flags.FloatParser(),
    str: flags.ArgumentParser(),
}


def _make_flag(spec: FieldSpec) -> flags.Flag:
    name, default = spec.name, spec.default
    text = spec.help or name.replace("_", " ").capitalize() + "."
    if spec.choices:
        text += " One of: " + ", ".join(filter(None, spec.choices)) + "."
    if spec.conditions:
        text += f" Requires {' and '.join(description for _, description in spec.conditions)}."
    if isinstance(default, Derived):
        text, default = f"{text} (default: {default.description})", None
    if spec.value_type is bool:
        return flags.BooleanFlag(name, default, text)
    if typing.get_origin(spec.value_type) is tuple:
        parser = _ListParser(_PARSERS[typing.get_args(spec.value_type)[0]])
        return flags.Flag(parser, _ListSerializer(), name, default, text)
    return flags.Flag(_PARSERS[spec.value_type], flags.ArgumentSerializer(), name, default, text)


def parse_value(spec: FieldSpec, text: str) -> Any:
    """Returns the value that `--<spec.name>=<text>` denotes."""
    try:
        return _make_flag(spec).parser.parse(text)
    except (ValueError, flags.Error) as error:
        raise ValidationError(f"Invalid --{spec.name}={text}: {error}.") from None


def suggest_flag(name: str, known_names: Collection[str]) -> str:
    """Returns the sentence that follows the error for the unknown flag `name`."""
    targets = {
        synonym: target
        for target, synonyms in _FLAG_SYNONYMS.items()
        for synonym in synonyms
        if target in known_names
    } | {known_name: known_name for known_name in known_names}
    matches = difflib.get_close_matches(name.lower().replace("-", "_"), targets, n=1, cutoff=0.7)
    return f"Did you mean --{targets[matches[0]]}?" if matches else "--help lists the flags."


def _reject_positional(argument: str) -> None:
    """For commands that take only flags, where `--flag false` would otherwise mean true."""
    raise ValidationError(f"Unexpected argument {argument!r}; write flags as --name=value.")


def parse_overrides(
    classes: Sequence[type],
    arguments: Sequence[str],
    usage: str,
    on_positional: Callable[[str], None] = _reject_positional,
    default_heading: str = "Flags",
) -> list[dict[str, Any]]:
    """Returns, for each class, the values that `arguments` set, by flag name.

    Args:
      classes: subclasses of `ValidatedDataclass`.
      arguments: the command line, without the program's name. `--help` prints and exits.
      usage: the first paragraphs of `--help`.
      on_positional: receives each argument that is not a flag.
      default_heading: in `--help`, of the fields that have no topic.
    """
    values = flags.FlagValues()
    headings = {"": default_heading} | {t: f"{t.capitalize()} flags" for t in fields.TOPICS}
    specs_by_class = [get_field_specs(cls) for cls in classes]
    for specs in specs_by_class:
        for spec in specs:
            flags.DEFINE_flag(_make_flag(spec), values, module_name=headings[spec.topic])
    if {"-h", "--help", "--helpfull", "--helpshort"} & set(arguments):
        print(usage.strip(), *filter(None, map(values.module_help, headings.values())), sep="\n")
        raise SystemExit(0)
    known_names = list(values)
    # absl's logging flags, such as --alsologtostderr, are common in DQN Zoo command lines.
    for flag in flags.FLAGS.get_flags_for_module(logging):
        values[flag.name] = flag
    try:
        positional = values([sys.argv[0], *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        suggestion = suggest_flag(error.flagname, known_names)
        raise ValidationError(f"Unknown flag --{error.flagname}. {suggestion}") from None
    except flags.Error as error:
        raise ValidationError(f"{error} (--help lists the flags).") from None
    for argument in positional:
        on_positional(argument)
    return [
        {spec.name: values[spec.name].value for spec in specs if values[spec.name].present}
        for specs in specs_by_class
    ]


def parse_flags[T](cls: type[T], arguments: Sequence[str], usage: str) -> T:
    (overrides,) = parse_overrides([cls], arguments, usage)
    return cls(**fields.rename_to_attributes(cls, overrides))


def format_flag(name: str, value: Any) -> str:
    """Returns the argument that sets the flag `name` to `value`."""
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    if isinstance(value, tuple | list):
        value = _ListSerializer().serialize(value)
    return f"--{name}={value}"


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """Exits with a message and no traceback after an error that is not a bug."""
    try:
        yield
    except (UserError, OSError) as error:
        print(error, file=sys.stderr)
        raise SystemExit(getattr(error, "exit_code", 1)) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
