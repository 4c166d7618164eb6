"""--config: options from a TOML file, or from an earlier result."""

import tomllib
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from vamp_recon.cli import import_options, options
from vamp_recon.errors import InputError
from vamp_recon.settings import Settings


def _options_of(*decorators: options.Decorator) -> dict[str, click.Option]:
    command = click.command()(options.together(*decorators)(lambda: None))
    return {each.opts[-1][2:].replace("-", "_"): each for each in command.params if isinstance(each, click.Option)}


def _stored_settings(path: Path, ctx: click.Context) -> dict[str, Any]:
    from vamp_recon.containers.paths import moved_name
    from vamp_recon.containers.source import blaming
    from vamp_recon.files.result_file import ResultFile

    with ResultFile(path) as file, blaming(path):
        ctx.meta["lacks_import_options"] = not file.settings.get("import")
        raw = file.settings.get("import") or {"options": {}, "files": {}}
        values = {name: moved_name(text, path.resolve().parent, Path()) for name, text in raw["files"].items()}
        values |= raw["options"]
        names = (*Settings.__dataclass_fields__, "operator", "column_major", "slab")
        known = _options_of(import_options.describing)
        return {name: values.get(name) for name in known} | {name: file.settings.get(name) for name in names}


def _load(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        with path.open("rb") as file:
            is_result = file.read(4) == b"\x89HDF"
        values = _stored_settings(path, ctx) if is_result else tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"--config {path} is neither a TOML file nor a result ({error})") from error
    # One file serves every command, so it is held against the options of `run`.
    known = _options_of(options.output(""), options.running, import_options.describing)
    ctx.default_map, ctx.meta["config"] = {}, [path]
    for key, value in values.items():
        if (target := known.get(key.replace("-", "_"))) is None or key == "output":
            raise InputError(f"--config {path}: {key!r} is not an option of `vamp-recon run` that a config can set")
        is_list = isinstance(value, list) and isinstance(target.type, options.Several)
        if isinstance(value, list | dict | bool) and not is_list and not (target.is_flag and isinstance(value, bool)):
            raise InputError(f"--config {path}: {key} cannot be {value!r}")
        if value is not None:  # as text, so that it is checked as the command line is
            ctx.default_map[target.name or ""] = value if is_list else str(value)


option = click.option(
    "--config",
    type=options.FILE,
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="Take options from a TOML file, or from an earlier result.",
)


def files() -> list[Path]:
    """The --config file, if any: an input like the rest."""
    paths: list[Path] = click.get_current_context().meta.get("config", [])
    return paths


def import_options_in_use() -> dict[str, Any]:
    """Those that the config sets and the command line does not."""
    ctx = click.get_current_context()
    return {
        name: (ctx.default_map or {})[name]
        for name in _options_of(import_options.describing)
        if ctx.get_parameter_source(name) == ParameterSource.DEFAULT_MAP
    }


def reminders(in_use: dict[str, Any]) -> list[str]:
    """For a raw scan, which may not be the one that the options were meant for."""
    if click.get_current_context().meta.get("lacks_import_options"):
        return [f"Warning: {files()[0]} does not record --views, --centre and the like; type any that it was run with"]
    words = ", ".join(f"{name.replace('_', '-')} = {value}" for name, value in in_use.items())
    return [f"Note: took from {files()[0]}: {words}"] if in_use else []
