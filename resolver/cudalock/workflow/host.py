"""`host`, and the host that the settings of any command describe."""

import sys
from collections.abc import Collection
from itertools import product
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.files import check_size, check_writable, read_paste
from cudalock.host.clusters import is_listing, listed_nodes
from cudalock.host.fleet import kinds_of, merged
from cudalock.host.hostfile import check_replaceable, load_hosts, parse_facts, save_host_file
from cudalock.host.pasted import pasted_facts
from cudalock.host.target import describe_host, only
from cudalock.host.toolchains import known_names
from cudalock.model.host import Facts, Host
from cudalock.model.listing import some
from cudalock.model.settings import flag_of
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings

_MAX_LISTING_BYTES = 128 << 20
_FACTS = ("driver", "distro", "glibc", "python", "platform", "gpus", "toolchains")


def target_host(settings: Settings, *nodes: Facts, toolchains: Collection[str] = ()) -> Host:
    """Returns the host that the settings describe, with `nodes` beneath any host file.

    The flags apply to each of several hosts. Raises `BadInput`.
    """
    said = ((name, value) for name, value in settings.values(*_FACTS).items() if value is not None)
    flags = parse_facts({k: [*v] if isinstance(v, tuple) else v for k, v in said}, flag_of)
    files = kinds_of(facts for name in dict.fromkeys(settings.hosts) for facts in load_hosts(name))
    layers = product(kinds_of(nodes) or [{}], files or [{}], [flags])
    return merged([describe_host(each, toolchains) for each in layers])


def describe(
    settings: Settings, listener: Listener, *, paste: str | None, save_as: Path | None
) -> Host:
    """Returns this machine, or the one in the file `paste`. Raises `BadInput`."""
    if save_as:
        check_writable(save_as)
        check_replaceable(save_as)
    if paste:
        host = _pasted_host(paste, settings, listener)
    else:
        host = target_host(settings, toolchains=known_names())
    if save_as:
        save_host_file(host, save_as)
        listener.status(f"saved {save_as}")
    return host


def _cluster(text: str, source: str, settings: Settings, listener: Listener) -> Host:
    nodes, skipped = listed_nodes(text, source)
    if not nodes:
        hint = "Kubernetes' nodes need the labels of NVIDIA's GPU Feature Discovery"
        raise BadInput(f"{source} describes no node with a GPU", hints=[hint])
    if skipped:
        listener.note(f"left out {some(skipped)}, without GPU labels")
    host = target_host(settings, *nodes)
    if host.is_linux and not (host.glibc or host.musl):
        listener.note("the system that counts is the container's; give it with --distro")
    return host


def _pasted_host(paste: str, settings: Settings, listener: Listener) -> Host:
    source = "the input" if paste == "-" else paste
    if is_listing(text := read_paste(paste, _MAX_LISTING_BYTES)):
        return _cluster(text, source, settings, listener)
    check_size(len(text))
    if not (facts := pasted_facts(text)):
        raise BadInput(
            f"{source} describes no machine",
            hints=["give the output of nvidia-smi, or of `python -m torch.utils.collect_env`"],
        )
    # A report that names no system is far likelier to be of Linux than of whatever reads it.
    usual = {} if sys.platform == "linux" else {"platform": "linux-x86_64"}
    name = "report" if paste == "-" else Path(paste).stem
    host = target_host(settings, only({**usual, **facts}, name))
    for fact, label in (("python", "Python"), ("platform", "platform")):
        if fact not in facts and not getattr(settings, fact) and not settings.hosts:
            listener.note(
                f"the report gives no usable {label}; assumed {getattr(host, fact)} (--{fact})"
            )
    for name in dict.fromkeys(gpu.name for gpu in host.gpus or () if not gpu.capability):
        listener.note(f"cannot tell which GPU {name!r} is; give --gpu, or `nvidia-smi -L`")
    return host
