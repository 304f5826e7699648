"""What a command has been told, by flags, by the project and by the lock, as one frozen value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, Self

from cudalock.errors import BadInput
from cudalock.model.settings import OF_THE_MACHINE, Values

DEFAULT_PREFIX = Path(".venv")
EVERYTHING = ""
"""`upgrade` holds this to move every pin."""
MAX_RUNS = 24
"""The most times that one `sync` runs its `test`."""
_MAX_TIME_LIMIT = 86_400


class Origin(Enum):
    """Where a value came from. An earlier origin outranks a later one."""

    AMENDED = auto()
    """A fix that is being applied, or `add`."""
    GIVEN = auto()
    """A flag, or an argument of the Python API."""
    LOCK = auto()
    TABLE = auto()
    """`[tool.cudalock]`."""
    FILES = auto()
    """The project's requirements files."""
    FOUND = auto()
    """cudalock's own choice, such as the project's day."""


@dataclass(frozen=True)
class Settings:
    """The names are the keys of `[tool.cudalock]` and of a lock's `flags`, with underscores."""

    # What is wanted.
    requirements: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    all_extras: bool = False
    groups: tuple[str, ...] = ()
    constraint_files: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    additions: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    infer: bool = False
    targets: tuple[str, ...] = ()

    # The host. An empty `gpus` says that there is none, and None that nothing was said.
    hosts: tuple[str, ...] = ()
    driver: str | None = None
    gpus: tuple[str, ...] | None = None
    distro: str | None = None
    glibc: str | None = None
    python: str | None = None
    platform: str | None = None
    toolchains: tuple[str, ...] | None = None

    # Choices.
    base: str | None = None
    cuda: str | None = None
    as_of: str | None = None
    exclude_newer: str | None = None
    no_build: bool = False
    allow: tuple[str, ...] = ()
    pre: bool = False
    only_binary: tuple[str, ...] = ()
    no_binary: tuple[str, ...] = ()

    # Where packages come from.
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()
    keyring_provider: str | None = None
    offline: bool = False

    # This run alone, which no file or lock can set.
    lock: Path | None = None
    prefix: Path | None = None
    fresh: bool = False
    upgrade: tuple[str, ...] = ()
    apply_fix: tuple[int, ...] = ()
    time_limit: float = 300.0
    save_requirements: bool = False
    validate: bool = False
    test: str | None = None
    locked: bool = False
    ignore_host: bool = False
    kernel: bool = False

    sources: Mapping[Origin, Values] = field(default_factory=dict, compare=False)
    """What each origin said, whether or not another outranked it."""

    @classmethod
    def given(cls, values: Values) -> Self:
        """Returns the settings of a caller. Each list becomes a tuple."""
        own: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**own, sources={Origin.GIVEN: {k: v for k, v in own.items() if v}})

    def said_by(self, origin: Origin) -> Values:
        return self.sources.get(origin, {})

    def replaced(self, origin: Origin, values: Values) -> Self:
        """Returns the settings with these values in place of their own."""
        return self._with(values, origin, values)

    def filled(self, origin: Origin, values: Values) -> Self:
        """Returns the settings with these values where they have none, and their lists added to.

        A list that describes the machine is one value, and is never added to.
        """
        changes = {}
        for name, value in values.items():
            own = getattr(self, name)
            if isinstance(value, tuple) and not (own and name in OF_THE_MACHINE):
                changes[name] = tuple(dict.fromkeys([*(own or ()), *value]))
            elif not own:
                changes[name] = value
        return self._with(changes, origin, values)

    def _with(self, changes: Values, origin: Origin, said: Values) -> Self:
        sources = {**self.sources, origin: {**self.said_by(origin), **said}}
        return replace(self, **changes, sources=sources)

    def values(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    @property
    def environment(self) -> Path:
        """The folder of the environment to install to."""
        return self.prefix or DEFAULT_PREFIX

    def check_time_limit(self) -> None:
        """Raises `BadInput` if it is out of range."""
        if not 0 < self.time_limit <= _MAX_TIME_LIMIT:
            limit = f"at most {_MAX_TIME_LIMIT} seconds"
            raise BadInput(f"--time-limit must be more than 0 and {limit}")
