"""Where packages come from, by the settings, the project's files and other tools' settings."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.lock.lockfile import Lock
from cudalock.model.ecosystems import is_conda
from cudalock.model.settings import Values
from cudalock.net.layers import Layer, as_pip_takes
from cudalock.net.pip_config import pip_layer, pip_options
from cudalock.net.settings import REGISTRY_VARIABLES, IndexSettings, Mirror, load_settings
from cudalock.project.collected import OTHER_FILES, Collected
from cudalock.project.config import read_config
from cudalock.project.finding import project_files
from cudalock.project.reading import PYPROJECT, collect, layers_of
from cudalock.project.tools.layers import Selection
from cudalock.tokens import UnsetVariable, with_variables
from cudalock.workflow.inputs.merge import INDEX_SETTINGS
from cudalock.workflow.inputs.saved_flags import saved_in
from cudalock.workflow.settings import Origin, Settings


def index_settings(
    settings: Settings,
    tools: Sequence[Layer] | None = None,
    links: Sequence[str] = (),
    wrappers: Sequence[str] = (),
    folder: Path = Path(),
) -> IndexSettings:
    """The settings outrank uv, Poetry and PDM, which outrank pip. Raises `BadInput`.

    `tools` are by default those of the current folder. `links` are texts with URLs whose logins
    may be needed. `wrappers` are those of a lock, whose tools' settings in `folder` then apply.
    """
    for link in settings.find_links:
        if "://" not in link and "${" not in link and not Path(link).expanduser().exists():
            raise BadInput(f"--find-links: there is no file or folder {link}")
    own = Layer(
        as_pip_takes(settings.index_url, settings.extra_index_urls, is_named=True),
        no_index=settings.no_index,
        find_links=list(settings.find_links),
        trusted_hosts=list(settings.trusted_hosts),
        keyring=settings.keyring_provider or "",
    )
    tools = layers_of((), (), Selection()) if tools is None else tools
    pip = pip_options(settings.prefix)
    found = load_settings(
        [own, *tools, pip_layer(pip)],
        pip,
        channels=[*settings.channels, *filter(None, map(_channel_in, settings.requirements))],
        offline=settings.offline,
        mirrors=_mirrors([*settings.requirements, *wrappers], folder),
    )
    for text in (*links, *settings.find_links):
        for url in re.findall(r"(?<!\+)https?://[^\s#]+", with_variables(text)):
            with suppress(BadInput):  # It matters only if the lock has that file.
                found.logins.adopt(url)
    return found


def _mirrors(requirements: Sequence[str], folder: Path) -> dict[str, Mirror]:
    """A request for Python's packages alone does not depend on any other tool's settings."""
    prefixes = {text.strip().lower().partition(":")[0] for text in requirements if ":" in text}
    if prefixes.isdisjoint(REGISTRY_VARIABLES):
        return {}
    from cudalock.project.manifests.mirrors import mirrors_for

    return mirrors_for(prefixes, folder)


def _channel_in(text: str) -> str:
    return text.strip().partition(":")[2].rpartition("::")[0] if is_conda(text) else ""


def options_in(collected: Collected) -> Values:
    """Returns the settings that requirements files give as options."""
    lists = collected.lists
    return {
        "index_url": collected.index_url,
        "no_index": collected.no_index,
        "channels": tuple(lists["channel"]),
        "extra_index_urls": tuple(lists["extra_index_url"]),
        "find_links": tuple(lists["find_links"]),
        "trusted_hosts": tuple(lists["trusted_host"]),
        "only_binary": tuple(lists["only_binary"]),
        "no_binary": tuple(lists["no_binary"]),
    }


@dataclass(frozen=True)
class Secrets:
    """What a lock's project knows, and the lock may not: its indexes' logins and its variables."""

    settings: Settings
    tools: Sequence[Layer]
    links: Sequence[str]
    variables: Mapping[str, str]
    wrappers: Sequence[str] = ()
    folder: Path = Path()

    def indexes(self) -> IndexSettings:
        return index_settings(self.settings, self.tools, self.links, self.wrappers, self.folder)


def secrets_for(lock: Lock, settings: Settings) -> Secrets:
    """Reads the project beside the lock, or with none the current folder's. Raises `BadInput`."""
    path, saved = lock.path, saved_in(lock)
    is_beside = any(path.with_name(name).exists() for name in (PYPROJECT.name, *OTHER_FILES))
    folder = path.parent if is_beside else Path()
    common, targets = read_config(folder / PYPROJECT)
    table = targets.get(path.name.split(".")[1], common)
    files = saved.get("files") or [str(folder / each) for each in table.get("files", ())]
    collected = Collected()
    with suppress(BadInput):
        files = files or project_files(folder, may_search=bool(lock.taken)).paths
    for file in files:
        # An install needs none of these files, so what is wrong with them is not its concern.
        try:
            collect([file], lock.platform, collected=collected)
        except BadInput as error:
            if isinstance(error, UnsetVariable) and not settings.offline:
                raise
    links = [line.text for line in (*collected.requirements, *collected.constraints)]
    links += table.get("requirements", ())
    if settings.offline:
        return Secrets(settings, (), links, collected.variables)
    tools = [*collected.layers, *layers_of([*files, str(path)], (), Selection())]
    settings = settings.filled(Origin.TABLE, {k: table[k] for k in INDEX_SETTINGS if k in table})
    settings = settings.filled(Origin.FILES, _remote(options_in(collected)))
    urls: Values = {
        k: saved[k] for k in ("index_url", "extra_index_urls", "find_links") if k in saved
    }
    settings = settings.filled(Origin.LOCK, _remote(urls))
    # Of all that the wrappers' registries have, only NuGet's libtorch is installed.
    feeds = [each.name for each in lock.wrappers if each.ecosystem == "nuget"]
    return Secrets(settings, tools, links, collected.variables, feeds, path.parent)


def _remote(values: Values) -> Values:
    """Leaves out folders of wheels, which need not be here: the lock has each file's own path."""
    return {**values, "find_links": tuple(x for x in values.get("find_links", ()) if "://" in x)}
