"""Settings by name, as a project's table, a lock or a fix has them, and their flags."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

Values = Mapping[str, Any]
"""The names are the fields of the workflow's `Settings`. A list is a tuple."""

Changeable = Literal[
    "hosts",
    "driver",
    "distro",
    "glibc",
    "python",
    "toolchains",
    "cuda",
    "exclude_newer",
    "constraints",
    "overrides",
    "channels",
    "additions",
    "without",
    "infer",
    "allow",
]
"""The settings that a fix may change."""
Changed = str | bool | tuple[str, ...] | None
"""A setting's new value. None leaves the setting out."""

OF_THE_MACHINE = ("hosts", "gpus", "toolchains")
"""These lists describe one machine or fleet, so a second one replaces the first."""
# Any other flag is spelled as its setting is.
_FLAGS = {
    "files": "requirement",
    "extras": "extra",
    "groups": "group",
    "targets": "target",
    "constraint_files": "constraint",
    "constraints": "constrain",
    "overrides": "override",
    "additions": "with",
    "hosts": "host",
    "gpus": "gpu",
    "toolchains": "toolchain",
    "extra_index_urls": "extra-index-url",
    "trusted_hosts": "trusted-host",
    "channels": "channel",
}


def setting_of(flag: str) -> str:
    name = flag.removeprefix("--")
    return next((key for key, own in _FLAGS.items() if own == name), name.replace("-", "_"))


def flag_of(name: str) -> str:
    """Returns the flag that gives a setting, for messages and for the arguments of a fix."""
    return f"--{_FLAGS.get(name, name.replace('_', '-'))}"


def words(values: Values) -> Iterator[str]:
    """Yields some settings as they would be typed."""
    for name, value in values.items():
        flag = flag_of(name)
        for each in value if isinstance(value, tuple) else filter(None, [value]):
            if each is True:
                yield flag
            else:
                yield from [f"{flag}={each}"] if str(each).startswith("-") else [flag, str(each)]
