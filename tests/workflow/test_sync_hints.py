"""What `sync` advises when validation fails. All is loopback."""

import pytest

from support.projects import add
from support.systems import linux

pytestmark = linux


@pytest.mark.parametrize(
    ("error", "package"),
    [
        ("sndfile library not found", "libsndfile1"),
        ("libGL.so.1: cannot open shared object file: No such file or directory", "libgl1"),
    ],
)
def test_a_library_that_the_host_lacks_comes_with_its_package(cudalock, index, error, package):
    add(index, "app", "1", f"raise OSError({error!r})")
    result = cudalock("sync", "app", "--distro=debian:12", "--cuda=cpu")
    assert result.code == 1
    assert f"apt install {package}" in " ".join(result.err.split())
