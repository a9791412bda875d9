"""Users' classes, given as `module:Class`: binding them to their source, building them, and reporting their errors."""

import inspect
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from conslt.config.plugin_sources import import_source, load_source, read_source, save_source
from conslt.config.schema import Config, PluginConfig
from conslt.errors import InputError, suggest_correction

_PLUGIN_DIRECTORY = "plugins"  # in a model's directory
# Frames that lie between ConSLT's call and the user's code.
_INTERNAL_FRAME_MARKERS = (
    str(Path(__file__).parents[1]) + "/",
    "importlib",
    "contextlib",
    "torch/nn/modules/module.py",
)


def bind_plugin[Plugin: PluginConfig](section: str, plugin: Plugin) -> Plugin:
    """`plugin` with the digest of its source as it is now. `section` is its name in messages."""
    with report_plugin_errors(section, plugin):
        return plugin.model_copy(update={"source_digest": read_source(plugin.module_name).digest})


def bind_plugins(config: Config, bound_sections: Collection[str] = ()) -> Config:
    """`bind_plugin` for each plug-in that is not in `bound_sections`."""
    return config.apply_overrides(
        {
            f"{section}.source_digest": bind_plugin(section, plugin).source_digest
            for section, plugin in config.plugins.items()
            if section not in bound_sections
        }
    )


def save_plugins(plugins: Mapping[str, PluginConfig], directory: Path) -> None:
    """Copy the plug-ins' files into a model's `directory`, so that it loads without the originals."""
    for plugin in plugins.values():
        if plugin.source_digest:
            save_source(plugin.source_digest, directory / _PLUGIN_DIRECTORY)


def trust_plugins(plugins: Mapping[str, PluginConfig], directory: Path, trust_code: bool) -> None:
    """Make the plug-ins of the model in `directory` importable. Raises InputError without `trust_code`."""
    if plugins and not trust_code:
        raise InputError(
            f"{directory} needs its own code: {describe_plugins(plugins)}. Read it in {directory / _PLUGIN_DIRECTORY}, "
            "then add --trust-code (trust_code=True in Python) to run it."
        )
    for plugin in plugins.values():
        if plugin.source_digest:
            load_source(plugin.source_digest, directory / _PLUGIN_DIRECTORY)


def describe_plugins(plugins: Mapping[str, PluginConfig]) -> str:
    return ", ".join(f"{section} = {plugin.class_path}" for section, plugin in plugins.items())


def load_plugin_class(section: str, plugin: PluginConfig) -> type:
    digest = plugin.source_digest or bind_plugin(section, plugin).source_digest
    with report_plugin_errors(section, plugin):
        module = import_source(plugin.module_name, str(digest))
        found = getattr(module, plugin.class_name, None)
        if not isinstance(found, type):
            classes = [name for name, value in vars(module).items() if isinstance(value, type)]
            hint = suggest_correction(plugin.class_name, classes)
            raise InputError(f"{module.__file__} has no class {plugin.class_name}.{hint}")
        return found


def build_plugin(
    section: str,
    plugin: PluginConfig,
    method_name: str,
    parameter_names: tuple[str, ...],
    base_class: type = object,
    provided: Mapping[str, Callable[[], object]] | None = None,
) -> Any:
    """An instance whose method `method_name` takes `parameter_names` by position.

    `provided` computes the constructor arguments that ConSLT passes, each only if the constructor names it.
    """
    plugin_class, provided = load_plugin_class(section, plugin), provided or {}
    with report_plugin_errors(section, plugin):
        if not issubclass(plugin_class, base_class):
            raise InputError(f"the class must be a subclass of {base_class.__name__}.")
        _check_method(plugin_class, method_name, parameter_names)
        signature = inspect.signature(plugin_class)
        for name in plugin.init_args.keys() & provided.keys():
            raise InputError(f"init_args.{name} is passed by ConSLT. Omit it.")
        arguments = {name: compute() for name, compute in provided.items() if name in signature.parameters}
        arguments |= plugin.init_args
        try:
            signature.bind(**arguments)
        except TypeError as error:
            names = ", ".join(name for name in signature.parameters if name not in provided) or "none"
            raise InputError(f"the constructor does not fit init_args: {error}. Its arguments: {names}.") from error
        return plugin_class(**arguments)


def is_float_argument(section: str, plugin: PluginConfig, name: str) -> bool:
    """Whether the constructor's annotation or default says that argument `name` is a float."""
    parameter = inspect.signature(load_plugin_class(section, plugin)).parameters.get(name)
    return bool(parameter and (parameter.annotation in (float, "float") or isinstance(parameter.default, float)))


@contextmanager
def report_plugin_errors(section: str, plugin: PluginConfig) -> Iterator[None]:
    """Raise an InputError that names the plug-in, with the user's part of the traceback of any other exception."""
    label = f"{section} ({plugin.class_path})"
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from error
    except Exception as error:
        if type(error).__name__ == "OutOfMemoryError":
            raise
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame for frame in report.stack if not any(marker in frame.filename for marker in _INTERNAL_FRAME_MARKERS)
        ]
        raise InputError(f"{label} raised an exception:\n{''.join(report.format()).rstrip()}") from error


def _check_method(plugin_class: type, method_name: str, parameter_names: tuple[str, ...]) -> None:
    expected = f"{method_name}(self, {', '.join(parameter_names)})"
    method = inspect.getattr_static(plugin_class, method_name, None)
    if not inspect.isfunction(method) or method.__name__ == "_forward_unimplemented":
        raise InputError(f"the class must define {expected}.")
    try:
        inspect.signature(method).bind(None, *parameter_names)
    except TypeError as error:
        actual = f"{method_name}({', '.join(inspect.signature(method).parameters)})"
        raise InputError(f"the class must define {expected}, not {actual}.") from error
