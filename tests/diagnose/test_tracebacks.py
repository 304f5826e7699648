import subprocess
import sys

import pytest

from cudalock.host.pasted import plain_text
from cudalock.logs.tracebacks import Frame, raised_in
from support.projects import write_files

LIBRARY = """\
import json
def load(x):
    try:
        return json.nope(x)
    except AttributeError as error:
        raise ValueError("bad\\nsecond line") from error
"""
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]


@pytest.mark.parametrize("pasted", [str, plain_text])
@pytest.mark.parametrize(
    "words",
    [
        ["-c", "import lib; lib.load(1)"],
        ["-c", "import rich.traceback as t, lib; t.install(width=300); lib.load(1)"],
        PYTEST,
        [*PYTEST, "--tb=short"],
        [*PYTEST, "--tb=native"],
    ],
)
def test_a_chain_is_read_however_it_is_printed(words, pasted, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    write_files({"lib.py": LIBRARY, "test_it.py": "import lib\ndef test_it():\n    lib.load(1)\n"})
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)
    cause, effect = raised_in(pasted(done.stdout + done.stderr))
    assert str(cause) == "AttributeError: module 'json' has no attribute 'nope'"
    assert (effect.kind, effect.message) == ("ValueError", "bad\nsecond line")
    assert [(r.frames[-1].file[-6:], r.frames[-1].line) for r in (cause, effect)] == [
        ("lib.py", 4),
        ("lib.py", 6),
    ]


def test_a_rank_and_a_notebook():
    ranked = '[rank0]:   File "C:\\a b\\x.py", line 3, in f\n[rank0]:     g()\n[rank0]: x.Odd: no'
    assert [(r.kind, r.frames) for r in raised_in(ranked)] == [
        ("Odd", [Frame("C:\\a b\\x.py", 3, "f", "g()")])
    ]
    cell = (
        "Cell In[2], line 1\n----> 1 f()\n\nFile ~/a/b.py:7, in f(x)\n  6 a\n--> 7 b\n\nKeyError: 1"
    )
    assert raised_in(cell)[0].frames == [
        Frame("Cell In[2]", 1, "", "f()"),
        Frame("~/a/b.py", 7, "f", "b"),
    ]


def test_a_bare_error_counts_and_a_label_does_not():
    assert list(map(str, raised_in("Epoch: 3\nModuleNotFoundError: No module named 'x'"))) == [
        "ModuleNotFoundError: No module named 'x'"
    ]
