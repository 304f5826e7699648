"""A pytest plugin that runs a few tests of each file, and logs how each test function ends.

It runs in a surveyed project's environment, so it uses only Python 3.8's standard library. Tests
are named without their parameters, whose ids change with the libraries' `repr`.
"""

import hashlib
import json
import os
import random
import sys

FUNCTIONS_PER_FILE = 6
CASES_PER_FUNCTION = 3


def function_of(test):
    return test.nodeid.partition("[")[0]


def log(function, outcome, detail=""):
    with open(os.environ["QUICK_PART_LOG"], "a", encoding="utf-8") as file:
        print(json.dumps([function, outcome, detail]), file=file)


def pytest_collection_modifyitems(items):
    files, kept = {}, []
    for item in items:
        functions = files.setdefault(item.nodeid.partition("::")[0], {})
        functions.setdefault(function_of(item), []).append(item)
    for functions in files.values():
        names = sorted(functions, key=lambda name: hashlib.sha256(name.encode()).digest())
        for name in names[:FUNCTIONS_PER_FILE]:
            kept += functions[name][:CASES_PER_FUNCTION]
    if os.path.exists(only := os.environ.get("QUICK_PART_ONLY", "")):
        with open(only, encoding="utf-8") as file:
            wanted = json.load(file)
        kept = [item for item in kept if function_of(item) in wanted]
    if not os.environ.get("QUICK_PART_WHOLE"):
        items[:] = [item for item in items if item in kept]


def pytest_collection_finish(session):
    for function in dict.fromkeys(map(function_of, session.items)):
        log(function, "planned")


def pytest_runtest_setup():
    """Fewer tests pass or fail by chance if each starts from the same seeds."""
    random.seed(0)
    for module, function in (("numpy.random", "seed"), ("torch", "manual_seed")):
        if module in sys.modules:
            getattr(sys.modules[module], function)(0)


def pytest_runtest_logreport(report):
    if report.failed:
        crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", report.longreprtext)
        outcome = "slow" if crash.startswith("Failed: Timeout") else "failed"
        log(function_of(report), outcome, crash[:300])
    elif report.skipped or report.when == "call":
        log(function_of(report), report.outcome)
