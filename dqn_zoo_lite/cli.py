"""The `dqn-zoo-lite` command."""

import difflib
import importlib
import io
import sys

import dqn_zoo_lite
from dqn_zoo_lite.common import flags
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment import agent_definition

# Each command's module under `studies`, which is imported only when it is used.
_COMMANDS = {
    "evaluate": (
        "evaluation.command",
        "evaluate a run's saved network under a paper's protocol",
    ),
    "sweep": ("sweep.command", "train, evaluate and report agents x games x seeds"),
    "report": ("report.command", "turn runs and score tables into tables and figures"),
    "theory": ("theory.command", "draw the Double DQN paper's figures on overestimation"),
    "record_starts": ("evaluation.record_starts", "record start states for --protocol=starts"),
}

_USAGE = "\n".join(
    [
        "usage: dqn-zoo-lite AGENT|COMMAND [--flags]    (--help after either lists its flags)",
        "\nAgents to train:",
        f"  {', '.join(agent_definition.BUILT_IN_AGENTS)}, or the path of a .py file",
        "\nCommands:",
        *(f"  {name:<15}{summary}" for name, (_, summary) in _COMMANDS.items()),
    ]
)


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' labels may not fit its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    with flags.exit_on_error():
        if name in ("-h", "--help", "help"):
            print(_USAGE)
        elif name == "--version":
            print(dqn_zoo_lite.__version__)
        elif name in _COMMANDS:
            importlib.import_module(f"dqn_zoo_lite.studies.{_COMMANDS[name][0]}").main(arguments)
        elif name in agent_definition.BUILT_IN_AGENTS or name.endswith(".py"):
            command = importlib.import_module("dqn_zoo_lite.experiment.command")
            command.train_from_flags(agent_definition.load_agent(name).module, arguments)
        else:
            matches = difflib.get_close_matches(
                name.lower(), [*agent_definition.BUILT_IN_AGENTS, *_COMMANDS], n=1
            )
            hint = f"Did you mean {matches[0]}?" if matches else "--help lists them."
            raise ValidationError(f"There is no agent or command {name!r}. {hint}")
