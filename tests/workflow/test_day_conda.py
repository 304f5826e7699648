"""conda's packages go by their timestamps, on a loopback channel."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from support.channel import SERIES, Channel

DAY = "--as-of=2022-06-01"


def at(day):
    return int(datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC).timestamp() * 1000)


def versions(result):
    assert result.code == 0, result.err
    return {name: text.split()[0] for name, text in result.conda.items()}


@pytest.fixture(autouse=True)
def forge(channel):
    """Each of these has one release at the start of each year, from 1 in 2021."""
    for name in "base", "below", "aside", "ca-certificates":
        for version in range(1, 6):
            channel.add(name, str(version), timestamp=at(f"{2020 + version}-01-01"))
    channel.add("app", "1", ["below", "aside", "ca-certificates"], timestamp=at("2022-01-01"))
    return channel


def test_each_is_of_that_day_but_the_certificates(forge, cudalock):
    forge.add("base", "2", ["below >=5"], build="1", build_number=1, timestamp=at("2025-02-01"))
    result = cudalock("resolve", "conda:app", "conda:base", DAY)
    wanted = {"base": "2", "below": "2", "aside": "2", "ca-certificates": "5"}
    assert wanted.items() <= versions(result).items()
    assert "Held back" not in result.out
    assert "Moved" not in result.out


def test_no_wheel_is_added_over_condas_packages(index, cudalock):
    index.add("setuptools")
    result = cudalock("resolve", "conda:base", DAY)
    assert ("As of 2022-06-01" in result.out, "setuptools" in result.out) == (True, False)


def test_wheels_on_top_take_condas_release_of_that_day(index, forge, cudalock):
    for version in range(1, 6):
        forge.add_project("lib", str(version), timestamp=at(f"{2020 + version}-01-01"))
    index.add("loose", requires=["lib"])
    index.add("strict", requires=["lib>=3"])
    for name, version in ("loose", "2"), ("strict", "3"):
        assert versions(cudalock("resolve", "conda:lib", name, DAY, "--fresh"))["lib"] == version


def test_a_pin_drags_only_what_it_must(forge, cudalock):
    forge.add("late", "1", ["below >=3"], timestamp=at("2025-06-01"))
    found = versions(cudalock("resolve", "conda:app", "conda:late", "conda:base>=4", DAY))
    assert {"base": "4", "below": "3", "aside": "2"}.items() <= found.items()


def test_a_lock_comes_first_and_an_upgrade_is_the_newest(forge, cudalock):
    assert versions(cudalock("resolve", "conda:app", "conda:base", DAY))["below"] == "2"
    for flags in ["--upgrade", "below"], []:
        found = versions(cudalock("resolve", *flags))
        assert (found["below"], found["aside"], found["base"]) == ("5", "2", "2")
    assert versions(cudalock("resolve", "--upgrade"))["aside"] == "5"


@pytest.mark.parametrize(("day", "python"), [("2021-06-01", "3.8.1"), ("2022-01-01", "3.9.1")])
def test_the_python_is_the_usual_one_of_that_day(forge, cudalock, day, python):
    for version, released in ("3.8.1", "2020-12"), ("3.9.1", "2021-01"), ("3.10.0", "2021-10"):
        forge.add("python", version, build="0_cpython", timestamp=at(f"{released}-15"))
    assert versions(cudalock("resolve", "conda:base", f"--as-of={day}"))["python"] == python


@pytest.mark.parametrize(
    ("gpu", "pytorch", "below"), [("A100", "1.11.0", "2"), ("RTX 5090", "2.7.1", "4")]
)
def test_the_oldest_pytorch_with_kernels(forge, cudalock, gpu, pytorch, below):
    forge.add_cuda("11.2", "12.0", "12.9")
    for version, cuda, needs, day in (
        ("1.11.0", "11.2", "below", "2022-04-01"),
        ("2.5.1", "12.0", "below", "2024-11-01"),
        ("2.7.1", "12.9", "below >=4", "2025-07-01"),
        ("2.8.0", "12.9", "below >=4", "2025-09-01"),
        ("2.10.0", "12.9", "below >=5", "2026-02-01"),
    ):
        forge.add_pytorch(version, cuda, [needs], timestamp=at(day))
    host = "--driver=580.65.06", f"--gpu={gpu}"
    result = cudalock("resolve", "conda:pytorch", "conda:app", DAY, *host)
    assert {"pytorch": pytorch, "below": below, "aside": "2"}.items() <= versions(result).items()
    assert "Held back" not in result.out
    moved = "Moved from that day\n  conda:pytorch 2.7.1, not 1.11.0: that has no kernels"
    assert (moved in result.out) == (gpu != "A100")


def test_a_discouraged_build_of_that_day_comes_before_a_later_one(forge, cudalock):
    forge.add("tool", "1", track_features="slow", timestamp=at("2022-01-01"))
    forge.add("tool", "2", timestamp=at("2023-01-01"))
    forge.add("aside", "2.1", track_features="slow", timestamp=at("2022-02-01"))
    found = versions(cudalock("resolve", "conda:tool", "conda:app", DAY))
    assert (found["tool"], found["aside"]) == ("1", "2")


@pytest.mark.parametrize(("priority", "version"), [("flexible", "1.5"), ("disabled", "2")])
def test_channels_keep_their_priority(index, cudalock, monkeypatch, priority, version):
    monkeypatch.setenv("CONDA_CHANNEL_PRIORITY", priority)
    Channel(index, "own").add("below", "1.5", timestamp=at("2022-01-01"))
    result = cudalock("resolve", "conda:app", "--channel=own", "--channel=conda-forge", DAY)
    assert versions(result)["below"] == version


@pytest.mark.parametrize(
    ("specs", "below"),
    [("app=1, base=3", "3"), ("app, base==3=0", "3"), ("app, aside, base=3", "5")],
)
def test_its_pins_date_an_environment_file(forge, cudalock, specs, below):
    forge.add("python", f"{SERIES}.0", build="0_cpython", timestamp=at("2022-11-01"))
    Path("environment.yml").write_text(f"dependencies: [python={SERIES}, {specs}]\n")
    result = cudalock("resolve")
    assert versions(result)["below"] == below
    assert ("As of 2023-01-01: it requires conda:base 3, which" in result.out) == (below == "3")
