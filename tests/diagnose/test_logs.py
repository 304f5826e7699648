"""`doctor --log`."""

import io
import re
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudalock.binary.demangle import demangle
from cudalock.facts.symptoms import kinds
from cudalock.files import MAX_PASTE_BYTES
from cudalock.host.system import bare_host
from cudalock.logs.clues import Clues
from cudalock.logs.recognise import recognise
from cudalock.model.causes import Code
from support.systems import linux, needs_linux

CASES = tomllib.loads(Path(__file__).with_name("logs.toml").read_text(encoding="utf-8"))["case"]
SAVED = {
    "clean": str.encode,
    "PowerShell": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "quoted": lambda log: "".join(
        f"> {line}\n" for line in f"```\n{log}\n```".split("\n")
    ).encode(),
    "coloured": lambda log: re.sub(r"(\w+:)", "\x1b[1;31m\\1\x1b[0m", log).encode("utf-8-sig"),
    "typeset": lambda log: (
        log.replace("`", "\u2018").replace("'", "\u2019").replace(" ", "\xa0").encode()
    ),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["story"])
def test_a_log_however_it_was_saved(case, cudalock):
    if "demangled" in case["story"]:
        needs_linux("Linux's C++ runtime demangles")
    for way, save in SAVED.items():
        Path("log").write_bytes(save(case["log"]))
        result = cudalock("doctor", "--log", "log", "--json")
        assert result.codes() == case["causes"], way
        verdict = (1, False) if case["causes"] else (0, None)
        assert (result.code, result.json["compatible"]) == verdict
        assert all(text in result.out for text in case.get("says", ())), (way, result.out)


@linux
def test_several_causes_are_ranked_and_told_apart(cudalock, monkeypatch, snapshot):
    log = b"/env/site-packages/kit/_C.so: undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationESs"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(log)))
    snapshot(cudalock("doctor", "--log", "-").out)


def test_nothing_is_recognised(cudalock):
    Path("log").write_bytes(b"\xff\x00 nothing to see")
    result = cudalock("doctor", "--log", "log")
    assert (result.code, result.out) == (0, "No verdict: no known fault is in this log\n")


def test_a_log_is_never_markup(cudalock, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    Path("log").write_text(
        "version `GLIBC_2.30' not found (required by /x/[red]{who}\x07\u202e.so)", "utf-8"
    )
    assert "[red]{who}??.so needs glibc 2.30" in cudalock("doctor", "--log", "log").out


def test_bad_input(cudalock):
    assert "cannot read gone" in cudalock("doctor", "--log", "gone").err
    Path("log").write_bytes(b"x" * (MAX_PASTE_BYTES + 1))
    result = cudalock("doctor", "--log", "log")
    assert (result.code, "limit of 4 MiB" in result.err) == (2, True)


def test_a_symbol_that_would_grow_without_end_is_left_alone():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    symbol = "_Z1f1aI1bE" + "".join(f"S_IS{d}_S{d}_E" for d in digits[1:])
    assert demangle(symbol) == symbol
    assert demangle("_ZN3c10") == "_ZN3c10"


WORDS = sorted({word for case in CASES for word in case["log"].split()})


@settings(max_examples=150)
@given(
    st.sampled_from(CASES), st.lists(st.tuples(st.integers(0), st.sampled_from(WORDS) | st.text()))
)
def test_a_damaged_log_gives_whole_sentences(case, edits):
    words = case["log"].split()
    for place, word in edits:
        words[place % len(words)] = word.replace("{", "")
    assert all(
        "{" not in cause.problem.says for cause in recognise(" ".join(words), bare_host()).causes
    )


def test_every_kind_has_a_source_and_uses_clues_that_exist():
    for kind in kinds():
        assert kind.source and bool(kind.suspects or kind.use) != bool(kind.harmless), kind.id
        for suspect in kind.suspects:
            used = re.findall(r"\{(\w+)\}", str(vars(suspect)))
            clues = filter(None, (*used, suspect.with_clue, suspect.without_clue))
            assert all(c in kind.pattern.groupindex or hasattr(Clues, c) for c in clues), kind.id
            assert (
                suspect.check or suspect.with_clue or suspect.without_clue or not kind.suspects[1:]
            )


def test_the_manual_has_every_cause_code():
    page = (Path(__file__).parents[2] / "docs/causes.md").read_text(encoding="utf-8")
    assert [code for code in Code if f"`{code}`" not in page] == []
