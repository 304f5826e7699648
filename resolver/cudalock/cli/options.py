"""Turning flags that several commands share into values. Everything raises `BadInput`."""

import re
from argparse import Namespace
from collections.abc import Collection
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from cudalock.errors import BadInput
from cudalock.host.fleet import kinds_of, merged
from cudalock.host.hostfile import load_hosts, parse_facts
from cudalock.host.target import describe_host
from cudalock.model.ecosystems import is_conda
from cudalock.model.host import Facts, Host
from cudalock.tokens import with_variables

if TYPE_CHECKING:
    from cudalock.net.settings import IndexSettings

_MAX_TIME_LIMIT = 86_400
HOST_FLAGS = {key: key for key in ("driver", "distro", "glibc", "python", "platform")}
HOST_FLAGS |= {"gpus": "gpu", "toolchains": "toolchain"}


def target_host(options: Namespace, *nodes: Facts, toolchains: Collection[str] = ()) -> Host:
    """`nodes` lie beneath any host file. Flags apply to each of several hosts."""
    given = {key: getattr(options, flag) for key, flag in HOST_FLAGS.items()}
    typed = {key: value for key, value in given.items() if value is not None}
    flags = parse_facts(typed, lambda key: f"--{HOST_FLAGS[key]}")
    files = kinds_of(facts for name in dict.fromkeys(options.host) for facts in load_hosts(name))
    layers = product(kinds_of(nodes) or [{}], files or [{}], [flags])
    return merged([describe_host(each, toolchains) for each in layers])


def _channel_in(requirement: str) -> str:
    return (
        requirement.strip().partition(":")[2].rpartition("::")[0] if is_conda(requirement) else ""
    )


def check_time_limit(options: Namespace) -> None:
    if not 0 < options.time_limit <= _MAX_TIME_LIMIT:
        raise BadInput(f"--time-limit must be more than 0 and at most {_MAX_TIME_LIMIT} seconds")


def index_settings(options: Namespace) -> "IndexSettings":
    """Flags outrank uv, Poetry and PDM, which outrank pip."""
    # Slow to load, and `host` needs none.
    from cudalock.net.layers import Layer, as_pip_takes
    from cudalock.net.pip_config import pip_layer, pip_options
    from cudalock.net.settings import load_settings
    from cudalock.project.tools.layers import Selection, tool_layers

    for link in options.find_links:
        if "://" not in link and "${" not in link and not Path(link).expanduser().exists():
            raise BadInput(f"--find-links: there is no file or folder {link}")
    flags = Layer(
        as_pip_takes(options.index_url, options.extra_index_url, is_named=True),
        no_index=options.no_index,
        find_links=options.find_links,
        trusted_hosts=options.trusted_host,
        keyring=options.keyring_provider or "",
    )
    tools = getattr(options, "layers", None)
    tools = tool_layers([Path()], (), Selection(), for_pip=True) if tools is None else tools
    pip, texts = pip_options(getattr(options, "prefix", None)), getattr(options, "requirements", ())
    settings = load_settings(
        [flags, *tools, pip_layer(pip)],
        pip,
        channels=[*options.channel, *filter(None, map(_channel_in, texts))],
        offline=options.offline,
    )
    for text in (*getattr(options, "links", ()), *options.find_links):
        for url in re.findall(r"(?<!\+)https?://[^\s#]+", with_variables(text)):
            with suppress(BadInput):  # It matters only if the lock has that file.
                settings.logins.adopt(url)
    return settings
