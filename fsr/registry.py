"""Name-to-class tables. A setting or a file can build only the classes that such a table lists."""

import inspect
from importlib import import_module
from typing import Any, Generic, TypeVar

from fsr.errors import InputError, check_choice

Product = TypeVar("Product")


class Registry(Generic[Product]):
    """The classes of one config group. An entry is a class, or `module:Class` to be imported on first use."""

    def __init__(self, group: str, entries: dict[str, type[Product] | str]) -> None:
        self.group, self.entries = group, entries

    def register_class(self, name: str, product_class: type[Product]) -> None:
        if self.entries.setdefault(name, product_class) is not product_class:
            raise InputError(f"The {self.group} name {name!r} is already registered. Choose another name.")

    def get_class(self, name: str) -> type[Product]:
        check_choice(self.group, name, self.entries)
        entry = self.entries[name]
        if not isinstance(entry, str):
            return entry
        module_name, class_name = entry.split(":")
        return getattr(import_module(module_name), class_name)

    def create_instance(self, name: str, arguments: dict[str, Any]) -> Product:
        product_class = self.get_class(name)
        try:
            inspect.signature(product_class).bind(**arguments)
        except TypeError as error:
            raise InputError(f"The settings of {self.group}={name} do not fit: {error}.") from error
        return product_class(**arguments)
