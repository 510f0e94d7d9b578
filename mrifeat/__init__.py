"""Perceptual features for MRI. Each name is imported on first use, so that `import mrifeat` costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrifeat.adaptation import adapt as adapt

_MODULES = {
    "adaptation": ["adapt"],
    "encoder": ["Encoder"],
    "scans.scan": ["read_scan"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mrifeat' has no attribute {name!r}")
    return getattr(import_module(f"mrifeat.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
