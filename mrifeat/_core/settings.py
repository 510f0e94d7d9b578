"""Frozen dataclasses of settings, read strictly from TOML."""

import difflib
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import PathLike, as_path

_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def check_types(settings: object) -> None:
    """Refuse any field whose value is not of its annotated type. Nothing is rounded or converted.

    Args:
        settings: an instance of a dataclass.
    """
    for name, hint in get_type_hints(type(settings)).items():
        value = getattr(settings, name)
        allowed = get_args(hint) or (hint,)
        if get_origin(hint) is Literal:
            valid, expected = value in allowed, f"one of {', '.join(map(str, allowed))}"
        else:
            valid = type(value) in allowed or (float in allowed and type(value) is int)
            valid, expected = valid and (not isinstance(value, float) or math.isfinite(value)), _KINDS[allowed[0]]
        require(valid, f"got {name} = {value!r}: it must be {expected}")


def check_minimum(settings: object, minimum: float, *names: str, strict: bool = False) -> None:
    """Refuse any of the named fields that is set and lies below a minimum.

    Args:
        settings: an instance of a dataclass.
        minimum: the least value allowed.
        names: the fields to check.
        strict: refuse the minimum itself too.
    """
    for name in names:
        value = getattr(settings, name)
        valid = value is None or (value > minimum if strict else value >= minimum)
        require(valid, f"got {name} = {value}: it must be {'above' if strict else 'at least'} {minimum}")


def _shipped() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"  # in a checkout
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _read_toml(config: PathLike) -> dict[str, Any]:
    file = _shipped().get(str(config)) or as_path(config)
    require(file.is_file(), f"no such config: pass a TOML file or one of {', '.join(_shipped())}")
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"not valid UTF-8 TOML ({error})") from error


def _values(kind: type, config: PathLike) -> dict[str, Any]:
    values = _read_toml(config)
    base = values.pop("base", "default")
    require(
        base == "default" or (isinstance(base, str) and base in _shipped()),
        f"got base = {base!r}: use one of {', '.join(_shipped())}",
    )
    names = list(get_type_hints(kind))
    for key, value in values.items():
        require(not isinstance(value, dict), f"unknown table [{key}]: put every key at the top level")
        close = difflib.get_close_matches(key.lower(), names, 1)
        remedy = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(names)}"
        require(key in names, f"unknown key {key!r}: {remedy}")
    return values if base == "default" else _values(kind, base) | values


def load_settings[Settings](
    kind: type[Settings],
    config: PathLike | None,
    overrides: Mapping[str, Any],
    *,
    defaults: Mapping[str, Any] | None = None,
) -> Settings:
    """`kind`'s defaults, under `defaults`, under a config's values, under the `overrides` that are not None.

    Args:
        kind: a dataclass of settings.
        config: a shipped config's name, a TOML file, or None.
        overrides: values by name.
        defaults: values by name.

    Returns:
        An instance of `kind`.
    """
    values = dict(defaults or {})
    if config is not None and config != "default":
        try:
            values |= _values(kind, config)
            kind(**values)
        except InputError as error:
            raise InputError(f"config {config}: {error}") from error
    return kind(**values | {name: value for name, value in overrides.items() if value is not None})
