"""The error that the commands report in one message, without a traceback."""

from collections.abc import Collection


class InputError(ValueError):
    """A setting or file that the user can correct. The message names the offending value and the remedy."""


def check_choice(setting: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"{setting}={value} is not supported. Use one of: {', '.join(map(str, choices))}.")
