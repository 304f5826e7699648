"""What cudalock costs, beside uv and pip. Run it as `python tests/benchmark.py [PART...]`.

`scale` needs only loopback. The other parts use the real index, and with pip fetch gigabytes.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import own_command, peers, reading, releases, scale, waits

PARTS = {
    "start": peers.start,
    "resolve": peers.resolve,
    "changes": waits.changes,
    "sync": waits.environments,
    "scale": scale.run,
    "read": reading.run,
    "test": own_command.run,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--runs", type=int, default=3, help="how many to take the median of")
    parser.add_argument("--no-pip", action="store_true", help="compare with uv alone")
    parser.add_argument("--only", action="append", metavar="REQUEST", help="such as `torch`")
    parser.add_argument("--clones", type=Path, help=f"has {', '.join(peers.REPOSITORIES)}")
    parser.add_argument("--seed", type=int, default=1, help="draws two requests, and the projects")
    survey = parser.add_argument_group(
        "the projects of `test`, which takes hours and is run by name"
    )
    survey.add_argument("--list", choices=releases.LISTS, default="tuning")
    survey.add_argument("--count", type=int, default=30)
    survey.add_argument("--results", type=Path, help="a folder to keep them in, and resume from")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    # An installed program has its bytecode, and every tool gets the one index and nothing else.
    for name in (
        "PYTHONDONTWRITEBYTECODE",
        "PIP_FIND_LINKS",
        "PIP_EXTRA_INDEX_URL",
        "UV_CACHE_DIR",
    ):
        os.environ.pop(name, None)
    os.environ["CUDALOCK_TORCH_INDEX"] = os.environ["CUDALOCK_PUBLISHERS"] = "off"
    sys.stdout.reconfigure(line_buffering=True)
    for part in options.parts or [each for each in PARTS if each != "test"]:
        print(f"\n== {part}")
        with tempfile.TemporaryDirectory(prefix="cudalock-benchmark-") as folder:
            PARTS[part](Path(folder), options)


if __name__ == "__main__":
    main()
