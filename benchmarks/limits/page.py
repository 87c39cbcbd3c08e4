"""docs/limits.md, with every number taken from the code. `python -m benchmarks.limits.page` writes it."""

import pkgutil
import re
from pathlib import Path
from typing import Any

import typer

from lanewright.cli.main import app

TEMPLATE = Path(__file__).with_name("page.md")
PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
# {module:NAME} or {module:NAME unit}, as pkgutil.resolve_name spells it, within lanewright.
FIELD = re.compile(r"\{([\w.]+:[\w.]+)(?: (\w+))?\}")
_UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "MB": 10**6}


def value_of(name: str) -> Any:
    """A constant; or a field of a pydantic model, which stands for its upper bound."""
    name = name if name.startswith("benchmarks.") else f"lanewright.{name}"
    try:
        return pkgutil.resolve_name(name)
    except AttributeError:
        model, _, field = name.rpartition(".")
        bounds = pkgutil.resolve_name(model).model_fields[field].metadata
        return next(bound for each in bounds for key in ("le", "max_length") if (bound := getattr(each, key, None)))


def _spelt(field: re.Match[str]) -> str:
    value, unit = value_of(field[1]), field[2]
    return f"{value / _UNITS[unit]:g} {unit}" if unit else f"{value:,}"


def _ranges(command: Any, words: tuple[str, ...] = ()) -> dict[tuple[str, float, float], list[str]]:
    """Each option that has an upper bound, with the commands that take it so."""
    found: dict[tuple[str, float, float], list[str]] = {}
    for option in command.params:
        if option.max is not None and not option.hidden:
            found[option.opts[0], option.min, option.max] = [" ".join(words)]
    for name, child in getattr(command, "commands", {}).items():
        for key, commands in _ranges(child, (*words, name)).items():
            found.setdefault(key, []).extend(commands)
    return found


def _option_rows() -> str:
    def number(value: float) -> str:
        return f"{int(value):,}" if value % 1 == 0 else f"{value:g}"

    ranges = sorted(_ranges(typer.main.get_command(app)).items(), key=lambda item: (item[0][0], item[1]))
    return "\n".join(
        f"| `{flag}` | {', '.join(commands)} | {'up' if least is None else number(least)} to {number(most)} |"
        for (flag, least, most), commands in ranges
    )


def page() -> str:
    return FIELD.sub(_spelt, TEMPLATE.read_text(encoding="utf-8")).replace("{options}", _option_rows())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
