"""`cudalock host`."""

import json
import os
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from cudalock.cli.options import target_host
from cudalock.cli.output import Output
from cudalock.errors import BadInput
from cudalock.files import check_size, check_writable, read_paste
from cudalock.host.clusters import is_listing, listed_nodes
from cudalock.host.hostfile import check_replaceable, save_host_file
from cudalock.host.pasted import pasted_facts
from cudalock.host.target import only
from cudalock.host.toolchains import known_names
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.report.host import host_json, host_table

_MAX_LISTING_BYTES = 128 << 20


def run(options: Namespace, output: Output) -> int:
    if options.output:
        check_writable(options.output)
        check_replaceable(options.output)
    host = (
        _pasted_host(options, output)
        if options.paste
        else target_host(options, toolchains=known_names())
    )
    if options.output:
        save_host_file(host, options.output)
        output.note(f"saved {options.output}")
    if output.as_json and _is_mixed_with_others():
        brief = replace(host, libraries=None, gpus=host.gpus and tuple(dict.fromkeys(host.gpus)))
        print(json.dumps(host_json(brief), separators=(",", ":")))
    elif output.as_json:
        output.json(host_json(host))
    else:
        for line in host_table(host):
            output.line(line)
    return 0


def _is_mixed_with_others() -> bool:
    """srun mixes its tasks' lines, and keeps whole only those of at most 1024 bytes."""
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
    return tasks != "1" and "SLURM_LABELIO" not in os.environ


def _cluster(text: str, options: Namespace, output: Output) -> Host:
    source = "the input" if options.paste == "-" else options.paste
    nodes, skipped = listed_nodes(text, source)
    if not nodes:
        hint = "Kubernetes' nodes need the labels of NVIDIA's GPU Feature Discovery"
        raise BadInput(f"{source} describes no node with a GPU", hints=[hint])
    if skipped:
        output.note(f"left out {some(skipped)}, without GPU labels", "note")
    host = target_host(options, *nodes)
    if host.is_linux and not (host.glibc or host.musl):
        output.note("the system that counts is the container's; give it with --distro", "note")
    return host


def _pasted_host(options: Namespace, output: Output) -> Host:
    if is_listing(text := read_paste(options.paste, _MAX_LISTING_BYTES)):
        return _cluster(text, options, output)
    check_size(len(text))
    if not (facts := pasted_facts(text)):
        raise BadInput(
            f"{'the input' if options.paste == '-' else options.paste} describes no machine",
            hints=["give the output of nvidia-smi, or of `python -m torch.utils.collect_env`"],
        )
    # A report that names no system is far likelier to be of Linux than of whatever reads it.
    usual = {} if sys.platform == "linux" else {"platform": "linux-x86_64"}
    name = "report" if options.paste == "-" else Path(options.paste).stem
    host = target_host(options, only({**usual, **facts}, name))
    for fact, label in (("python", "Python"), ("platform", "platform")):
        if fact not in facts and not getattr(options, fact) and not options.host:
            output.note(
                f"the report gives no usable {label}; assumed {getattr(host, fact)} (--{fact})",
                "note",
            )
    for name in dict.fromkeys(gpu.name for gpu in host.gpus or () if not gpu.capability):
        output.note(f"cannot tell which GPU {name!r} is; give --gpu, or `nvidia-smi -L`", "note")
    return host
