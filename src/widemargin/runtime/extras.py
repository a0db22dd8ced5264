"""Importing a library that comes with one of the optional extras."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs {module.partition(".")[0]}: pip install "widemargin[{extra}]"'
        ) from error
