"""Building objects from plain settings. A setting or a file can build only the classes that a `Registry` lists."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any, Generic, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from fsr.errors import InputError, check_choice

Product = TypeVar("Product")
Fraction = Annotated[float, Field(ge=0, le=1)]
_VALIDATION_CONFIG = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def get_named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function, eval_str=True).parameters.items()
    return {name: one for name, one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}


def validate_arguments(function: Callable[..., Any], arguments: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Check and convert `arguments` by the annotations of `function`. An error names the setting after `prefix`."""
    parameters = get_named_parameters(function)
    validated = {}
    for name, value in arguments.items():
        if name not in parameters:
            raise InputError(f"{prefix}{name} is not a setting. Use one of: {', '.join(parameters)}.")
        annotation = Any if parameters[name].annotation is inspect.Parameter.empty else parameters[name].annotation
        try:
            # The tuple lets the config apply to any annotation, dataclasses included.
            adapter = TypeAdapter(tuple[annotation], config=_VALIDATION_CONFIG)  # type: ignore[valid-type]
            (validated[name],) = adapter.validate_python((value,))
        except ValidationError as error:
            raise InputError(f"{prefix}{name}={value} is invalid. {error.errors()[0]['msg']}.") from error
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in validated:
            raise InputError(f"{prefix}{name} is required. Add {prefix}{name}=VALUE.")
    return validated


def create_validated(factory: Callable[..., Product], arguments: dict[str, Any], prefix: str = "") -> Product:
    return factory(**validate_arguments(factory, arguments, prefix))


class Registry(Generic[Product]):
    """The classes of one config group. An entry is a class, or `module:Class` to be imported on first use."""

    def __init__(self, group: str, entries: dict[str, type[Product] | str]) -> None:
        self.group, self.entries = group, entries

    def register_class(self, name: str, product_class: type[Product]) -> None:
        if self.entries.setdefault(name, product_class) is not product_class:
            raise InputError(f"The {self.group} name {name!r} is already registered. Choose another name.")

    def create_decorator(self, name: str, base_class: type[Product]) -> Callable[[Any], Any]:
        """Return a class decorator that registers a user's subclass of `base_class` under `name`."""

        def register_subclass(product_class: type) -> type:
            if not issubclass(product_class, base_class):
                raise InputError(
                    f"{product_class.__name__} cannot be {name!r}. Derive it from fsr.{base_class.__name__}."
                )
            self.register_class(name, product_class)
            return product_class

        return register_subclass

    def get_class(self, name: str) -> type[Product]:
        check_choice(self.group, name, self.entries)
        entry = self.entries[name]
        if not isinstance(entry, str):
            return entry
        module_name, class_name = entry.split(":")
        return getattr(import_module(module_name), class_name)

    def create_instance(self, config: dict[str, Any], **context: Any) -> Product:
        """Build the class `config["name"]` from the other entries of `config` and from `context`."""
        arguments = {key: value for key, value in config.items() if key != "name"} | context
        return create_validated(self.get_class(config["name"]), arguments, f"{self.group}.")
