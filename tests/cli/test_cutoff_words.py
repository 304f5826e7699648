"""What a cutoff hides is never said to be missing from the index. All is loopback."""

from pathlib import Path

import pytest

from support.packages import wheel

CUTOFF = "--exclude-newer=2023-01-01"


@pytest.fixture(autouse=True)
def packages(index, for_linux):
    def publish(name, version, year, requires=(), **options):
        built = wheel(name, version, requires, **options)
        index.publish(built, uploaded=f"{year}-06-01T12:00:00Z")

    publish("lib", "1", 2022)
    publish("lib", "2", 2024)
    publish("late", "1", 2024)
    publish("app", "1", 2022, ["lib>=2"])
    publish("native", "1", 2022, tag="cp310-cp310-manylinux1_x86_64")
    publish("native", "1", 2024, tag="cp311-cp311-manylinux1_x86_64")


def said(result):
    return "; ".join(cause["message"] for cause in result.json["causes"])


@pytest.mark.parametrize("requirement", ["lib==2", "late", "app", "native"])
def test_the_cutoff_is_named(cudalock, requirement):
    result = cudalock("resolve", requirement, CUTOFF, "--python=3.11", "--json")
    assert "--exclude-newer leaves" in said(result)
    assert "no index has" not in said(result)


@pytest.mark.parametrize(("requirement", "name"), [("app", "lib"), ("native", "native")])
def test_a_packages_own_cutoff_is_named(cudalock, requirement, name):
    Path("pyproject.toml").write_text(
        f'[project]\nname = "mine"\nversion = "1"\ndependencies = ["{requirement}"]\n'
        f'[tool.uv.exclude-newer-package]\n{name} = "2023-01-01T00:00:00Z"\n'
    )
    result = cudalock("resolve", "--python=3.11", "--json")
    assert f"the exclude-newer setting for {name} leaves out" in said(result)


@pytest.mark.parametrize("arguments", [["lib==3"], ["native", "--python=3.12"]])
def test_it_is_not_blamed_for_what_was_never_published(cudalock, arguments):
    result = cudalock("resolve", *arguments, CUTOFF, "--json")
    assert result.codes() == ["no-build"]
    assert "exclude-newer" not in said(result)


def test_condas_builds(cudalock, channel):
    channel.add("zlib", "1.2", timestamp=1_704_067_200_000)
    channel.add("zlib", "1.3", timestamp=1_740_000_000_000)
    flags = ("--exclude-newer=2024-06-01", "--json")
    assert "--exclude-newer leaves out" in said(cudalock("resolve", "conda:zlib=1.3", *flags))
    assert "exclude-newer" not in said(cudalock("resolve", "conda:zlib=1.4", *flags))


def test_why_names_it(cudalock):
    assert cudalock("resolve", "lib", CUTOFF).pins == {"lib": "1"}
    assert "of those that --exclude-newer allows" in cudalock("explain", "--why=lib").out
