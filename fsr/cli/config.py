"""Composing a command's configuration from Hydra overrides."""

import argparse
import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fsr.errors import InputError
from fsr.paths import CONFIG_DIRECTORY

PATH_KEY_PATTERN = re.compile(r"(root|directory|file|\.path|resume_from|initial_weights|test_roots\.\w+)$")
# Settings that no YAML file lists, and that need no `+` all the same.
UNLISTED_KEYS = ("data.test_roots", "loss.extra_weights", "model.back_projection_steps", "model.mirror_ensemble")
PATH_LIST_KEY_PATTERN = re.compile(r"(models|recognizers)$")
REQUIRED_KEY_DELETION_PATTERN = re.compile(r"~(?!experiment\b)(\w+(?:\.name)?)(=|$)")


def build_parser(command: str, description: str) -> argparse.ArgumentParser:
    groups = sorted(path for path in CONFIG_DIRECTORY.iterdir() if any(path.glob("*.yaml")))
    choices = [f"  {group.name}= {' | '.join(sorted(path.stem for path in group.glob('*.yaml')))}" for group in groups]
    parser = argparse.ArgumentParser(
        prog=f"fsr {command}",
        description=description,
        epilog="\n".join(["config groups:", *choices]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print every setting and exit")
    parser.add_argument("-cd", "--config-dir", type=Path, help="a directory of your own config groups")
    return parser


def quote_text(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def quote_paths(override: str) -> str:
    """Quote path values for Hydra, whose grammar rejects accents, `=`, `#` and brackets."""
    key, _, value = override.partition("=")
    if key.startswith(UNLISTED_KEYS):
        key = f"++{key}"
        override = f"++{override}"
    if PATH_KEY_PATTERN.search(key) and value not in ("", "null") and not value.startswith("${"):
        return f"{key}={quote_text(value)}"
    if PATH_LIST_KEY_PATTERN.search(key) and value and "{" not in value:
        items = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", value[1:-1]) if value[0] + value[-1] == "[]" else [value]
        return f"{key}=[{','.join(quote_text(item.strip()) for item in items)}]"
    return override


def parse_override_values(overrides: Sequence[str]) -> dict[str, Any]:
    try:
        parsed = OverridesParser.create().parse_overrides([quote_paths(override) for override in overrides])
    except OverrideParseException as error:
        raise create_parse_error(error) from error
    return {override.key_or_group: override.value() for override in parsed}


def create_parse_error(error: OverrideParseException) -> InputError:
    return InputError(f"{error.override} is not an override. Write KEY=VALUE, and quote special characters.")


def list_group_choices(overrides: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in parse_override_values(overrides).items() if (CONFIG_DIRECTORY / key).is_dir()}


def iterate_settings(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of every leaf."""
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from iterate_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def compose_config(config_name: str, overrides: Sequence[str], config_directory: Path | None = None) -> dict[str, Any]:
    """Return conf/`config_name`.yaml with `overrides` applied, as plain values."""
    for override in overrides:
        if deletion := REQUIRED_KEY_DELETION_PATTERN.match(override):
            raise InputError(f"{deletion[1]} is required. Remove the override {override}.")
    quoted = [quote_paths(override) for override in overrides]
    if config_directory:
        quoted.append(f"hydra.searchpath=[{quote_text(f'file://{config_directory.resolve()}')}]")
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        try:
            return OmegaConf.to_container(compose(config_name, quoted), resolve=True)  # type: ignore[return-value]
        except OverrideParseException as error:
            raise create_parse_error(error) from error
        except MissingConfigException as error:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            raise InputError(
                f"{group}={option} does not exist. Use one of: {', '.join(error.options or [])}."
            ) from error
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(explain_error(error, config_name, quoted)) from error


def explain_error(error: Exception, config_name: str, overrides: list[str]) -> str:
    message = str(error).strip().splitlines()[0]
    if match := re.match("Could not override '(.*?)'", message):
        valid = [override for override in overrides if (CONFIG_DIRECTORY / override.partition("=")[0]).is_dir()]
        try:
            config: Any = OmegaConf.to_container(compose(config_name, valid))
        except HydraException:
            return message
        suggestions = difflib.get_close_matches(match[1], [*config, *dict(iterate_settings(config))], 1)
        remedy = f"Did you mean {suggestions[0]}?" if suggestions else "--cfg job lists the settings."
        return f"{match[1]} is not a setting. {remedy}"
    return f"{message.rstrip('.')}. --cfg job lists the settings."
