"""Generates a command's flags from the fields of `JobOptions` or `ImportOptions`."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from nas_core.core.errors import InputError
from nas_core.data.options import ImportOptions, read_import_options
from nas_core.schema.options import JobOptions, load_architecture_file, read_options

Command = Callable[..., None]

_CONFIG_OPTION = typer.Option(help="A YAML, JSON or TOML file of these options. Flags override it.")


def with_job_flags(command: Command) -> Command:
    """Add the job flags and `--config`. `command` receives the result as `options`."""
    flags = _make_flags(JobOptions) | {"config": Annotated[Path | None, _CONFIG_OPTION]}
    return _with_flags(command, "options", flags, _parse_job_options)


def with_import_flags(command: Command) -> Command:
    """Add the import flags. `command` receives the result as `import_options`."""
    return _with_flags(command, "import_options", _make_flags(ImportOptions), read_import_options)


def _with_flags(
    command: Command,
    parameter_name: str,
    flags: dict[str, Any],
    parse: Callable[[dict[str, Any]], object],
) -> Command:
    """Replace one parameter of `command` with `flags`, whose given values `parse` converts."""

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        flag_values = {name: value for name in flags if (value := arguments.pop(name)) is not None}
        command(**arguments, **{parameter_name: parse(flag_values)})

    parameters = [
        parameter
        for parameter in inspect.signature(command).parameters.values()
        if parameter.name != parameter_name
    ]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flags.items()
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parse_job_options(flag_values: dict[str, Any]) -> JobOptions:
    values = _read_config(flag_values.pop("config")) if "config" in flag_values else {}
    if not str(flag_values.get("space", "cnasv")).isalnum():
        flag_values["space"] = _read_space(flag_values["space"])
    if flag_values.keys() & {"budget", "steps"}:
        values |= {"budget": None, "steps": None}
    return read_options(load_architecture_file(values | flag_values))


def _make_flags(options_type: type) -> dict[str, Any]:
    return {option.name: _make_flag(option) for option in fields(options_type)}


def _make_flag(option: Field[Any]) -> Any:
    """Return a flag's annotation. Any non-boolean is read as text, which `read_options` checks."""
    types = [option.type, *get_args(option.type)]
    choices = next((get_args(member) for member in types if get_origin(member) is Literal), ())
    metavar = "NUMBER" if int in types or float in types else "|".join(choices) or None
    default = "" if option.default is None else f" [default: {option.default}]"
    flag = typer.Option(help=option.metadata["description"] + default, metavar=metavar)
    return Annotated[bool | None if bool in types else str | None, flag]


def _read_space(text: str) -> dict[str, Any]:
    """Read a search space from inline JSON, or from the file that `text` names."""
    import json

    try:
        return dict(json.loads(text)) if text.lstrip().startswith("{") else _read_config(Path(text))
    except json.JSONDecodeError as error:
        raise InputError(f"--space is not valid JSON: {error}.") from None


def _read_config(path: Path) -> dict[str, Any]:
    import json
    import tomllib

    import yaml

    try:
        content = path.read_bytes()
        if path.suffix.lower() == ".toml":
            values = tomllib.loads(content.decode("utf-8-sig"))
        else:
            values = (json.loads if path.suffix.lower() == ".json" else yaml.safe_load)(content)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise InputError(
            f"{path} must contain a mapping of options, such as `budget: 10m`, "
            f"got {type(values).__name__}."
        )
    return {str(name).lower().replace("-", "_"): value for name, value in values.items()}
