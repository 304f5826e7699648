"""Read new releases from PyPI and add them to the shipped facts."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from cudalock.errors import CudalockError
from cudalock.facts.frameworks import frameworks
from cudalock.files import cache_dir
from cudalock.maintain import nvidia, torch, wheels
from cudalock.maintain.survey import Survey
from cudalock.model.ecosystems import TORCH
from cudalock.net.settings import load_settings
from cudalock.sources.repository import Repository


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m cudalock.maintain", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds the facts")
    parser.add_argument(
        "--only",
        action="append",
        metavar="NAME",
        help="torch, nvidia or any other package; by default those two and the heavy packages",
    )
    parser.add_argument(
        "--again",
        action="append",
        default=[],
        type=Version,
        metavar="VERSION",
        help="replace the facts of a release that already has them",
    )
    options = parser.parse_args(arguments)
    try:
        settings = load_settings()
        main = tuple(each for each in settings.indexes if each.url == settings.index_url)
        settings = replace(settings, indexes=main, torch_index=None, find_links=())
        with Repository(settings, cache_dir(), lambda text: print(text, file=sys.stderr)) as source:
            survey = Survey(source, options.folder, options.again)
            heavy = (name for each in frameworks() for name in each.shipped)
            for name in options.only or (TORCH, "nvidia", *heavy):
                if name == TORCH:
                    torch.update(survey)
                elif name == "nvidia":
                    nvidia.update(survey)
                else:
                    wheels.update(survey, name)
    except CudalockError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    return 0
