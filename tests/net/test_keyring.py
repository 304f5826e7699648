"""Logins from netrc and from a keyring, for resolving and for installing. All is loopback."""

import os
import shutil
from pathlib import Path

import pytest

from support.packages import wheel
from support.systems import needs_linux

FLAG = "--keyring-provider=subprocess"
KEYRING = """#!/bin/sh
echo "$*" >> {log}
case "$*" in
  "get {host} me") echo 'pass word' ;;
  "get {host} --mode creds") printf 'me\\npass word\\n' ;;
  *) exit 1 ;;
esac
"""


@pytest.fixture
def asked(index, tmp_path, monkeypatch):
    """The index wants a login, which a stand-in for keyring has. This is what that was asked."""
    needs_linux("the stand-in is a shell script")
    index.add("acme", "1")
    index.login = "me:pass word"
    (tmp_path / "keyring").write_text(
        KEYRING.format(log=tmp_path / "asked", host=index.base.removeprefix("http://"))
    )
    (tmp_path / "keyring").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path / "asked"


def locks_and_installs(cudalock, tmp_path, requirement, *flags):
    results = [cudalock("resolve", requirement, *flags)]
    shutil.rmtree(tmp_path / "cache")
    results.append(cudalock("install", *flags))
    assert "pass" not in f"{results}{Path('pylock.toml').read_text()}".replace(str(tmp_path), "")
    return [each.code for each in results] == [0, 0]


@pytest.mark.parametrize(
    ("user", "setting"),
    [("me@", FLAG), ("", "UV_KEYRING_PROVIDER"), ("me@", "PIP_KEYRING_PROVIDER"), ("", "uv.toml")],
)
def test_a_keyring(asked, index, cudalock, tmp_path, monkeypatch, user, setting):
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("://", f"://{user}"))
    assert (cudalock("resolve", "acme").code, asked.exists()) == (4, False)
    if setting == "uv.toml":
        Path(setting).write_text('keyring-provider = "subprocess"\n')
    elif setting != FLAG:
        monkeypatch.setenv(setting, "subprocess")
    assert locks_and_installs(cudalock, tmp_path, "acme", *[FLAG] * (setting == FLAG))
    assert len(asked.read_text().splitlines()) == 2 * 3  # Once for each name, in each run.


def test_a_keyring_for_a_channel(channel, asked, cudalock, tmp_path):
    flags = (FLAG, "--channel", f"{os.environ['CONDA_CHANNEL_ALIAS']}/conda-forge")
    assert locks_and_installs(cudalock, tmp_path, "conda:python", *flags)


def test_a_flag_turns_it_off_and_a_password_needs_none(asked, index, cudalock, monkeypatch):
    monkeypatch.setenv("UV_KEYRING_PROVIDER", "subprocess")
    assert "--keyring-provider" in cudalock("resolve", "acme", "--keyring-provider=disabled").err
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("://", "://me:pass%20word@"))
    assert (cudalock("resolve", "acme").code, asked.exists()) == (0, False)


@pytest.mark.parametrize("kind", ["index", "user", "file", "channel"])
def test_netrc(request, index, cudalock, tmp_path, monkeypatch, kind):
    if kind == "channel":
        request.getfixturevalue("channel")
    url = index.file_url(index.publish(wheel("acme", "1")))
    index.login = "me:password"
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password password\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    if kind == "user":
        monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("://", "://me@"))
    requirement = {"file": url, "channel": "conda:python"}.get(kind, "acme")
    assert locks_and_installs(cudalock, tmp_path, requirement)
