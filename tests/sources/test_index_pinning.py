"""A locked package stays with its index, whatever becomes of that. All is loopback."""

from pathlib import Path

import pytest

from support.channel import Channel
from support.fakes import torch_wheel
from support.packages import wheel

LOCK = Path("pylock.toml")


@pytest.fixture
def private(index, new_index, cudalock):
    own = new_index()
    own.add("ours", "1")
    index.add("ours", "99")
    index.add("other")
    assert cudalock("resolve", "ours", "other", "--extra-index-url", own.url).pins["ours"] == "1"
    return own


def is_refused(cudalock, *arguments):
    before = LOCK.exists() and LOCK.read_bytes()
    result = cudalock("resolve", *arguments)
    assert (LOCK.exists() and LOCK.read_bytes()) == before
    return result.code == 2 and "ours from" in result.err


@pytest.mark.parametrize("flags", [(), ("--upgrade",), ("--upgrade=ours",), ("--check", "ours>=1")])
def test_an_index_that_has_withdrawn_it(private, cudalock, flags):
    private.files.clear()
    assert is_refused(cudalock, *flags)


def test_an_index_that_is_spelled_without_simple(private, index, cudalock):
    assert is_refused(cudalock, "--extra-index-url", private.base)
    assert is_refused(cudalock, "--extra-index-url", private.base, "--index-url", index.url)


def test_a_namesake_with_the_same_file_name_and_no_hash(private, index, cudalock):
    index.add("ours", "1", files={"ours/stranger.py": ""})
    index.hashes = False
    assert is_refused(cudalock, "ours", "--fresh")


def test_another_default_index_in_this_machines_settings(index, new_index, cudalock, monkeypatch):
    index.add("ours", "1")
    assert cudalock("resolve", "ours").code == 0
    public = new_index()
    public.add("ours", "99")
    monkeypatch.setenv("PIP_INDEX_URL", public.url)
    assert is_refused(cudalock, "ours")
    assert cudalock("resolve", "ours", "-i", public.url).pins == {"ours": "99"}


@pytest.mark.parametrize("by_flag", [True, False])
def test_an_earlier_index_that_gains_the_name(index, new_index, cudalock, monkeypatch, by_flag):
    first = new_index()
    index.add("ours", "1")
    flags = ["--extra-index-url", first.url] * by_flag
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "" if by_flag else first.url)
    assert cudalock("resolve", "ours", *flags).code == 0
    first.add("ours", "99")
    result = cudalock("resolve", "--upgrade", "--json")
    assert (result.pins, result.codes("warnings")) == ({"ours": "1"}, ["index-kept"])
    refusal = cudalock("resolve", "ours>1", "--json")
    assert (refusal.code, refusal.codes("warnings")) == (1, ["index-kept"])


def test_links_do_not_give_way_to_a_later_namesake(index, cudalock):
    wheel("ours", "1").save(Path("links"))
    assert cudalock("resolve", "ours", "-f", "links").code == 0
    index.add("ours", "99")
    wheel("ours", "2").save(Path("links"))
    assert cudalock("resolve", "--upgrade").pins == {"ours": "2"}


def test_an_index_that_the_project_now_names_is_asked_for(index, new_index, cudalock):
    own = new_index()
    own.add("ours", "1")
    index.add("ours", "99")
    assert cudalock("resolve", "ours").pins == {"ours": "99"}
    Path("uv.toml").write_text(f'[[index]]\nurl = "{own.url}"\n')
    assert cudalock("resolve", "--check").code == 1
    assert cudalock("resolve").pins == {"ours": "1"}


@pytest.mark.parametrize("has_index_key", [True, False], ids=["as uv writes it", "as pip does"])
def test_another_tools_pylock(private, index, cudalock, has_index_key):
    lines = LOCK.read_text().partition("[tool.cudalock]")[0].splitlines(keepends=True)
    LOCK.write_text("".join(x for x in lines if has_index_key or not x.startswith("index =")))
    assert is_refused(cudalock, "ours", "other")
    assert is_refused(cudalock, "ours", "other", "--index-url", index.url)
    as_for_pip = ("--index-url", private.url, "--extra-index-url", index.url)
    assert cudalock("resolve", "ours", "other", *as_for_pip, "--upgrade").pins["ours"] == "1"


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        (
            "uv.lock",
            'source = {{registry = "{url}"}}\nwheels = [{{url = "/{file}", hash = "{hash}"}}]',
        ),
        (
            "poetry.lock",
            'files = [{{file = "{file}", hash = "{hash}"}}]\n'
            'source = {{type = "legacy", url = "{url}"}}',
        ),
        (
            "pdm.lock",
            'files = [{{file = "{file}", hash = "{hash}"}}]\n[metadata]\ncontent_hash = ""',
        ),
    ],
)
def test_a_lock_in_another_tools_own_format(private, cudalock, name, rest):
    LOCK.unlink()
    dist = wheel("ours", "1")
    rest = rest.format(url=private.url, file=dist.filename, hash=f"sha256:{dist.sha256}")
    Path(name).write_text(f'[[package]]\nname = "ours"\nversion = "1"\n{rest}\n')
    assert is_refused(cudalock, "ours")
    assert cudalock("resolve", "other").code == 0
    assert is_refused(cudalock, "ours")
    assert f"{name} has ours" in cudalock("resolve", "ours").err
    assert cudalock("resolve", "ours", "--extra-index-url", private.url).pins == {"ours": "1"}


def test_a_variant_is_not_swapped_while_pytorchs_index_is_down(index, cudalock, monkeypatch):
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    index.publish(torch_wheel("2.5.1+cpu"), variant="cpu")
    index.publish(torch_wheel("2.5.1"))
    assert cudalock("resolve", "torch", "--cuda=cpu").pins == {"torch": "2.5.1+cpu"}
    index.faults["/whl/"] = [503] * 99
    assert cudalock("resolve").code == 4


@pytest.mark.parametrize("wanted", ["conda:tool", "conda:app"])
def test_a_conda_package_stays_with_its_channel(channel, index, cudalock, wanted):
    own = Channel(index, "own")
    own.add("tool", "1")
    channel.add("tool", "99")
    channel.add("app", depends=["tool"])
    assert cudalock("resolve", wanted, "--channel=own").conda["tool"] == "1 0"
    assert cudalock("resolve", "--upgrade").conda["tool"] == "1 0"
    for flags in ((), ("--channel=conda-forge",)):
        result = cudalock("resolve", wanted, "--fresh", *flags)
        assert (result.code, "has conda:tool from" in result.err) == (2, True)
    assert cudalock("resolve", "conda:conda-forge::tool", "--fresh").conda["tool"] == "99 0"


def test_a_channel_that_has_withdrawn_it(channel, index, cudalock, monkeypatch, tmp_path):
    own = Channel(index, "own")
    own.add("tool", "1")
    channel.add("tool", "99")
    assert cudalock("resolve", "conda:tool", "--channel=own").code == 0
    Channel(index, "own")
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "another"))
    result = cudalock("resolve")
    assert (result.code, "no longer has it" in result.err) == (2, True)
