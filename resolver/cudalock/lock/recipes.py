"""A whole lock for other tools: as pip's requirements, and as a container image."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from packaging.pylock import Package

from cudalock.errors import BadInput
from cudalock.facts.distros import Distro, find_distro, how_to_install
from cudalock.lock.image_files import image_files, needs_history
from cudalock.lock.lockfile import Lock, LockedFile, git_url, package_file
from cudalock.lock.wheels import OWN_WHEEL
from cudalock.model.causes import Cause
from cudalock.model.host import Host
from cudalock.net.layers import PYPI

# The Debian releases of Docker's `python` images, most wanted first, each with the Pythons that it
# has been built for (docker-library/python@4f070595).
_IMAGES = {"bookworm": range(7, 99), "trixie": range(9, 99), "bullseye": range(7, 14)}
_DOCKER_PLATFORMS = {"linux-x86_64": "linux/amd64", "linux-aarch64": "linux/arm64"}
_APT = "apt-get update && apt-get install -y --no-install-recommends {} && apt-get clean"
_GPU = "NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility"
_PREFIX = "/opt/env"
_TOOLKIT = "/usr/local/cuda"
# Not braces, since pip fills in `${NAME}`, nor what ends a URL or a line.
_IN_URLS = "%/:=&?~#+!$,;'@()*[]"


def requirements(lock: Lock) -> str:
    """Returns the lock for pip.

    pip takes nothing without a hash beside what has one, so those are comments.
    """
    files = (each for each in lock.pylock.packages if package_file(each))
    hashed = [_hashed(each, lock) for each in files if each.name not in lock.built]
    lines = [
        f"# For Python {lock.python.tag} on {lock.platform}: pip install --no-deps -r FILE",
        *hashed,
    ]
    if loader := lock.loader:
        lines.append(
            "# Run pip in the folder that has this wheel, which helps the libraries to load:"
        )
        lines.append(f"./{loader.name} --hash=sha256:{quote(loader.sha256)}")
    if secret := [each.name for each in lock.pylock.packages if each.name in lock.secret_links]:
        lines.append(
            f"# Their links are secret, so give pip the index or -f for: {' '.join(secret)}"
        )
    if later := left_for_later(lock):
        lines += ["# These can have no hash, or compile against torch, so install them afterwards:"]
        lines += [f"#   pip install --no-deps {each}" for each in later]
    return "".join(f"{_one_line(line)}\n" for line in lines)


def left_for_later(lock: Lock) -> list[str]:
    """Returns the builds as arguments for pip, which would otherwise use any torch for them."""
    found = []
    for package in lock.pylock.packages:
        flag = "--no-build-isolation " * (package.name in lock.built)
        if package.vcs:
            found.append(flag + shlex.quote(f"{package.name} @ {git_url(package.vcs)}"))
        elif folder := package.directory:
            path = shlex.quote(
                f"./{(lock.path.parent / folder.path).as_posix()}/".replace(".//", "/")
            )
            found.append(flag + (f"-e {path}" if folder.editable else path))
        elif flag and (file := package_file(package)):
            found.append(flag + shlex.quote(f"{_place(file, lock)}#sha256={file.sha256}"))
    return found


def dockerfile(lock: Lock) -> str:
    """Raises `BadInput`."""
    if lock.platform not in _DOCKER_PLATFORMS or lock.python.free_threaded:
        raise BadInput(
            f"Docker has no python image for Python {lock.python.tag} on {lock.platform}"
        )
    base, name = _base(lock), lock.path.name
    packages = lock.pylock.packages
    sonames = sorted({soname for each in lock.needs for soname in each.needs.libraries})
    commands = (how_to_install([soname], str(base)).split() for soname in sonames)
    tools = {words[-1] for words in commands if words[:2] == ["apt", "install"]}
    tools |= {"git"} if any(each.vcs for each in packages) else set()
    to_run = [tool for each in lock.needs for tool in each.needs.compilers]
    compiles = to_run or any(not each.wheels for each in packages)
    tools |= {"build-essential"} if compiles else set()
    if outside := [path for path in local_paths(lock) if Path(path).parts[:1] in (("..",), ("/",))]:
        raise BadInput(f"{lock.path} has {outside[0]}, which is outside an image's build context")
    beside = [name, *([lock.loader.name] if lock.loader else ())]
    has_history = needs_history(lock.path.parent, local_paths(lock))
    tools |= {"git"} if has_history else set()
    names = [*(each.name for each in packages), *(each.name for each in lock.conda)]
    is_locked = any(each.endswith("cuda-nvcc") for each in names)
    kept = next((tool.cuda for tool in to_run if tool.cuda), None)
    cuda = kept or next((each.cuda for each in lock.builds if not is_locked and each.cuda), None)
    context = f" --build-context cuda=A_TOOLKIT_OF_CUDA_{cuda.major}" if cuda else ""
    lines = [
        "# syntax=docker/dockerfile:1",
        f"# In the lock's folder: docker build --platform {_DOCKER_PLATFORMS[lock.platform]}"
        f"{context} .",
        f"FROM python:{lock.python.series}-slim-{base.codenames[0]}",
        f"RUN {_APT.format(' '.join(sorted(tools)))}" * bool(tools),
        f"COPY --from=cuda / {_TOOLKIT}" * bool(kept),
        "WORKDIR /app",
        *_copying(lock, beside),
        "RUN --mount=type=cache,target=/root/.cache \\",
        f"    --mount=source={OWN_WHEEL},target=/tmp/{OWN_WHEEL} \\" * needs_cudalock(lock),
        "    --mount=source=.git,target=/app/.git \\" * has_history,
        f"    --mount=from=cuda,target={_TOOLKIT} \\" * bool(cuda and not kept),
        "    python -m venv /tmp/uv && /tmp/uv/bin/pip install uv \\",
        *(f"    {line} \\" for line in _installing(lock)),
        "    && rm -r /tmp/uv",
        f"ENV {_GPU}" * lock.use_gpu,
        f'ENTRYPOINT ["bash", "-c", ". {_PREFIX}/bin/activate; exec \\"$@\\"", "--"]',
        'CMD ["python"]',
    ]
    return "".join(f"{_one_line(line)}\n" for line in lines if line)


def needs_cudalock(lock: Lock) -> bool:
    """Returns whether uv cannot install the lock unaided."""
    return any((lock.conda, lock.libtorch, lock.wrappers, lock.builds, lock.secret_links))


def local_paths(lock: Lock) -> list[str]:
    """Returns the paths of the lock's local folders and files, from its own folder."""
    places = (each.directory or package_file(each) for each in lock.pylock.packages)
    return [place.path for place in places if place and place.path]


def _copying(lock: Lock, beside: list[str]) -> list[str]:
    """Return the steps that copy files. Each is named, so no other can enter the image."""
    context = lock.path.parent
    own = [name for name in image_files(context, local_paths(lock)) if name not in beside]
    # BuildKit refuses a plain name that .dockerignore hides, and passes over a pattern for it.
    may_be_ignored = any(context.glob("*.dockerignore"))

    def pattern(name: str) -> str:
        # COPY gives a meaning to quotes, `$` and wildcards, even in its JSON form.
        safe = re.sub(r"[^\w./+-]", "?", name)
        return json.dumps(re.sub(r"(\w)$", r"[\1]", safe) if may_be_ignored else safe)

    top = ", ".join(pattern(name) for name in (*beside, *own) if "/" not in name)
    inner = [f"    {pattern(name)}, \\" for name in own if "/" in name]
    return [
        "# Export this again when the project gains or loses a file." * bool(own),
        f'COPY [{top}, "./"]',
        *(["COPY --parents [ \\", *inner, '    "./"]'] if inner else ()),
    ]


def _installing(lock: Lock) -> list[str]:
    name = shlex.quote(lock.path.name)
    if needs_cudalock(lock):
        wheel = f"'/tmp/{OWN_WHEEL}{'[conda]' * bool(lock.conda)}'"
        return [
            f"&& UV_LINK_MODE=copy /tmp/uv/bin/uvx --python '>=3.11' --from {wheel}",
            f"cudalock install {name} --ignore-host --prefix {_PREFIX}",
        ]
    return [
        f"&& python -m venv --without-pip {_PREFIX}",
        "&& /tmp/uv/bin/uv pip install --no-config --link-mode copy --no-deps",
        f"--python {_PREFIX} -r {name}",
    ]


def _base(lock: Lock) -> Distro:
    """Returns the first of Docker's Python images whose glibc and libstdc++ fit the lock."""
    causes: list[Cause] = []
    for codename in (name for name, minors in _IMAGES.items() if lock.python.minor in minors):
        distro = find_distro(f"debian:{codename}")
        image = Host(codename, lock.platform, lock.python, glibc=distro.glibc)
        image = replace(image, glibcxx=distro.glibcxx, cxxabi=distro.cxxabi)
        if not (found := lock.check(image, gpu=False).causes):
            return distro
        causes += found
    raise BadInput(f"none of Docker's python images fits {lock.path}: {causes[0]}")


def _hashed(package: Package, lock: Lock) -> str:
    """Returns a package's line.

    It has a URL unless that is PyPI's or secret, so that pip needs no index.
    """
    file = package_file(package)
    assert file
    is_by_name = package.index == PYPI or package.name in lock.secret_links
    pin = f"=={package.version}" if is_by_name else f" @ {_place(file, lock)}"
    return f"{package.name}{pin} --hash=sha256:{quote(file.sha256)}"


def _place(file: LockedFile, lock: Lock) -> str:
    return quote(lock.url_of(file), _IN_URLS)


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x85\u2028\u2029]", "?", text)
