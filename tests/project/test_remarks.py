"""Requirements files with lines that are for a person. All is loopback."""

from pathlib import Path

import pytest

from cudalock.project.formats.remarks import is_remark
from support.projects import add, write_files


@pytest.fixture(autouse=True)
def published(index):
    for name in ("einops", "lib", "ubuntu"):
        for version in ("1.0", "2.0"):
            add(index, name, version)


@pytest.mark.parametrize(
    "text",
    [
        "einops=1.0",
        "einops = 1.0  # mine",
        "Einops v1.0",
        "einops: 1.0",
        "- einops==1.0",
        "$ pip install einops==1.0",
        "conda install -c conda-forge einops=1.0",
        "einops==1.0\npython -m venv mine\nsource mine/bin/activate",
        "Package    Version\n---------- -------\neinops     1.0\npip        20.1",
        "# Name  Version  Build  Channel\neinops  1.0  pyhd8ed1ab_0  conda-forge",
        "Please install the packages below\nMain ones:\neinops==1.0",
        "Ubuntu 2.0\nCUDA 11.3\ncudatoolkit==11.3\nPython >= 3.6\neinops==1.0",
    ],
)
def test_lines_for_a_person_are_read_as_instructions(cudalock, text):
    write_files({"requirements.txt": text.replace("\n", "\r\n")})
    result = cudalock("resolve")
    assert result.pins == {"einops": "1.0"}
    assert "pip cannot install" in result.err


def test_such_a_version_is_only_preferred_and_the_other_lines_bind(cudalock):
    write_files({"requirements.txt": "lib=1.0\neinops=1.0\neinops>1.0\n"})
    assert cudalock("resolve").pins == {"lib": "1.0", "einops": "2.0"}


def test_a_command_is_not_repeated(cudalock):
    write_files({"requirements.txt": "export HF_TOKEN=hunter2\nlib\n"})
    result = cudalock("resolve")
    assert "requirements.txt:1" in result.err and "hunter2" not in result.err + result.out


def test_add_leaves_such_lines_as_they_are(cudalock):
    write_files({"requirements.txt": (text := "python -m venv mine\n- einops\n")})
    assert cudalock("add", "lib").pins == {"lib": "2.0", "einops": "2.0"}
    assert Path("requirements.txt").read_text() == f"{text}lib\n"


@pytest.mark.parametrize(
    "text",
    [
        *("pip", "pip >= 20", "pip==20 --hash=sha256:0", "python-dateutil==2", "cuda-python==12"),
        *("git @ https://example.org/git.zip", "git+https://example.org/a", "conda:7zip"),
        *(
            "lib=1.0=py_0",
            "python=3.9.1=h0_0",
            "lib == 1.0",
            "lib=>1.0",
            "-e .",
            "-r other.txt",
            "--pre",
        ),
        *("lib einops", "lib ; os_name in 'nt' or os_name in 'java'"),
    ],
)
def test_a_requirement_or_a_slip_in_one_is_no_remark(text):
    assert not is_remark(text)
