"""What else people wait for in a day's work, beside uv wherever it has the same job."""

import os
import shutil
import sys
from collections import defaultdict
from functools import partial

from benchmarks.measuring import CUDALOCK, CUTOFF, HOST, in_turn, measure, typical
from benchmarks.peers import REQUESTS, UV, with_cudalock, with_uv
from cudalock.net.settings import load_settings

SYNC = (CUDALOCK, "sync", *HOST, f"--exclude-newer={CUTOFF}")
UNPROVEN = (0, 3)  # With no GPU, no kernel runs.
UV_SYNC = (UV, "pip", "sync", "--preview-features=pylock", "--python=.venv", "pylock.toml")
# Werkzeug 3 has dropped it, and reading does not look inside functions.
BROKEN = "def main():\n    from werkzeug.urls import url_quote\nmain()\n"


class Timings:
    def __init__(self, folder):
        self.project, self.cache = folder / "project", folder / "cache"
        self.index, self._costs = load_settings().index_url, defaultdict(dict)
        caches = {"CUDALOCK_CACHE_DIR": self.cache, "UV_CACHE_DIR": self.cache}
        self.run = partial(measure, folder=self.project, **caches)

    def start(self, requirements, *, is_cold):
        for folder in (self.project, *[self.cache] * is_cold):
            shutil.rmtree(folder, ignore_errors=True)
        self.project.mkdir()
        self.require(requirements)
        os.sync()  # Or a run would wait for the gigabytes that the last one wrote.

    def require(self, requirements):
        (self.project / "requirements.txt").write_text("".join(f"{r}\n" for r in requirements))

    def time(self, job, tool, *commands, exits=(0,)):
        cost = in_turn([self.run(command, exits=exits) for command in commands])
        self._costs[job].setdefault(tool, []).append(cost)

    def show(self):
        for job, tools in self._costs.items():
            for tool, costs in tools.items():
                ratio = "uv" in tools and typical(costs).seconds / typical(tools["uv"]).seconds
                print(
                    f"{job:<28} {tool:<9} {typical(costs)}", f"{ratio:5.2f} times uv" * bool(ratio)
                )


def changes(folder, options):
    """`add` with a full cache, and a refusal with its fixes from an empty one."""
    timings, project = Timings(folder), REQUESTS["project"]
    uv, cudalock = (tool(timings.index, []) for tool in (with_uv, with_cudalock))
    for _ in range(options.runs):
        timings.start(["torch==1.13.1", *project[1:]], is_cold=True)
        timings.time("a refusal", "uv", uv, exits=(1,))
        timings.time("a refusal", "cudalock", cudalock, exits=(1,))
        for command in (uv, cudalock):
            timings.start([*project, "timm"], is_cold=False)
            timings.run(command)
        for flags in ([], ["--offline"]):
            job = " ".join(["add timm", *flags])
            timings.start(project, is_cold=False)
            timings.run(uv)
            timings.require([*project, "timm"])
            timings.time(job, "uv", [*uv, *flags])
            timings.start(project, is_cold=False)
            timings.run(cudalock)
            timings.time(job, "cudalock", [CUDALOCK, "add", "timm", *flags])
        timings.start(["torch"], is_cold=False)
        timings.time("resolve torch --offline", "cudalock", [*cudalock, "--offline"])
    timings.show()


def environments(folder, options):
    """From no lock to the end of an import, which for cudalock is that of its validation."""
    timings, venv = Timings(folder), [UV, "venv", "--python", sys.executable]
    for label in options.only or ("jupyterlab", "torch"):
        request = REQUESTS[label]
        use = [timings.project / ".venv/bin/python", "-c", f"import {', '.join(request)}"]
        for _ in range(options.runs):
            for state, flags in (("cold", []), ("warm", ["--offline"])):
                timings.start(request, is_cold=not flags)
                lock = with_uv(timings.index, flags)
                timings.time(f"{label}, {state}", "uv", lock, venv, [*UV_SYNC, *flags], use)
            timings.time(f"{label}, nothing to do", "uv", UV_SYNC)
            timings.time(f"{label}, the next import", "uv", use)
            for state, flags in (("cold", []), ("warm", ["--offline"])):
                timings.start(request, is_cold=not flags)
                timings.time(f"{label}, {state}", "cudalock", [*SYNC, *flags], exits=UNPROVEN)
            timings.time(f"{label}, nothing to do", "cudalock", SYNC, exits=UNPROVEN)
            timings.time(f"{label}, the next import", "cudalock", use)
            timings.time(f"{label}, doctor", "cudalock", [CUDALOCK, "doctor"], exits=(0, 1, 3))
    for _ in range(options.runs):
        timings.start(["werkzeug"], is_cold=True)
        (timings.project / "app.py").write_text(BROKEN)
        timings.time("a repair", "cudalock", [*SYNC, "--test=python app.py"], exits=UNPROVEN)
    timings.show()
