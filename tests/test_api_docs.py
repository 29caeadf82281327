"""docs/api.md lists exactly the public names, each with its current signature."""

import inspect
import re
from pathlib import Path

from dqn_zoo_lite import experiment, parts, studies
from dqn_zoo_lite.common.fields import ValidatedDataclass

API_DOCUMENT = Path(__file__).parent.parent / "docs" / "api.md"


def format_default(value):
    return value.__name__ if callable(value) else repr(value)


def format_signature(name, value):
    """Omits annotations. A type alias or a constant is its name alone."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return name
    if inspect.isclass(value) and issubclass(value, ValidatedDataclass):
        return f"{name}(**flags)"
    parameters, has_star = [], False
    for parameter in inspect.signature(value).parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY and not has_star:
            parameters.append("*")
        has_star |= parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        text = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        has_default = parameter.default is not parameter.empty
        parameters.append(f"{text}={format_default(parameter.default)}" if has_default else text)
    return f"{name}({', '.join(parameters)})"


def list_public_signatures(package):
    """`__all__` is read from the package's `__init__.pyi`."""
    prefix = package.__name__.rpartition(".")[-1]
    return [format_signature(f"{prefix}.{n}", getattr(package, n)) for n in package.__all__]


def test_documented_signatures_equal_the_public_ones():
    documented = re.findall(
        r"^\| `((?:parts|experiment|studies)\.[^`]+)`", API_DOCUMENT.read_text(), re.M
    )
    public = [
        s for package in (parts, experiment, studies) for s in list_public_signatures(package)
    ]
    assert sorted(documented) == sorted(public)
