"""Usage: runner.py PROBE PLAN EVENTS. Runs a probe's checks and logs each to EVENTS.

A check is logged before it starts too, so that a crash or a hang can be pinned on it.
The stack of a crash goes to EVENTS.crash.
"""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import runpy
import sys
import types
from typing import Any

PACKAGE = "_cudalock_probes"


def load(probe: str) -> dict[str, Any]:
    """As a module of a package, so that it can import its neighbours."""
    _register()
    return runpy.run_path(probe, run_name=f"{PACKAGE}.probe")


def _register() -> None:
    # The probes must not stand in for installed modules with the same names.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    sys.modules.setdefault(PACKAGE, types.ModuleType(PACKAGE)).__path__ = [here]


def neighbour(name: str) -> types.ModuleType:
    return importlib.import_module(f"{PACKAGE}.{name}")


def main(probe: str, plan: str, events: str) -> None:
    def log(**event: object) -> None:
        with open(events, "a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")

    def log_error(name: str, error: BaseException) -> None:
        if isinstance(error, guard.WouldRun):
            log(name=name, status="withheld", detail=str(error))
            return
        reason = "package" in given and neighbour("unsupported").why_unsupported(error)
        if reason:
            log(name=name, status="unsupported", detail=reason)
            return
        detail = f"{type(error).__name__}: {error}"
        log(name=name, status="failed", detail=detail, **neighbour("tracing").trace(error))

    del sys.argv[1:]
    faulthandler.enable(os.open(f"{events}.crash", os.O_WRONLY | os.O_CREAT), all_threads=False)
    with open(plan, encoding="utf-8") as file:
        given = json.load(file)
    _register()
    guard = neighbour("guard")
    if "local" in given:
        guard.install(given["local"]["folders"], given["local"]["files"])
    try:
        for name, check in load(probe)["checks"](given):
            log(name=name, status="started")
            try:
                check()
            except BaseException as error:
                log_error(name, error)
            else:
                log(name=name, status="passed")
    except (Exception, guard.WouldRun) as error:
        log_error(f"the probe of {given['package']}" if "package" in given else "the probe", error)
    log(status="finished")


if __name__ == "__main__":
    main(*sys.argv[1:])
