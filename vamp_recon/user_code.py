"""Load and call the functions that users name on the command line."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from vamp_recon import threads
from vamp_recon.errors import InputError


def names_code(name: str) -> bool:
    return ":" in name


def call_user_code(what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with threads.lent():
            return function(*arguments)
    except Exception as error:
        raise InputError(f"{what} raised {type(error).__name__}: {error}") from error


@cache
def _import(source: str) -> ModuleType:
    # As under `python file.py` and `python -m module`, the code may import its neighbours.
    sys.path.append(str(Path(source).resolve().parent) if source.endswith(".py") else os.getcwd())
    if not source.endswith(".py"):
        return importlib.import_module(source)
    spec = importlib.util.spec_from_file_location(f"_vamp_recon_user_{Path(source).stem}", source)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_function(name: str) -> Callable[..., Any]:
    """The function that `module:function` or `file.py:function` names."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f"{name!r} does not name a function; write module:function or file.py:function")
    function = getattr(call_user_code(f"importing {source}", _import, source), attribute, None)
    if not callable(function):
        raise InputError(f"{source} has no function {attribute!r}")
    return function
