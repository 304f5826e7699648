"""The commands and their flags."""

import argparse
from pathlib import Path

from cudalock import __version__
from cudalock.model.settings import setting_of

_EXIT_CODES = """exit codes: 0 done; 1 incompatible, or validation failed; 2 bad usage or input;
3 everything loads, but there was no GPU to run on; 4 no answer (network, disk or a limit)"""
_EXAMPLES = {
    "": [
        "cudalock sync",
        "cudalock resolve torch torchvision && cudalock install && cudalock validate",
        "cudalock doctor --prefix .venv",
    ],
    "sync": [
        "cudalock sync",
        "cudalock sync --cuda cpu",
        "cudalock sync --locked",
        'cudalock sync --test "python train.py --epochs 1"',
        "cudalock sync --upgrade --test pytest",
    ],
    "host": [
        "cudalock host -o node.toml",
        "srun --label cudalock host --json | cudalock host --from - -o cluster.toml",
    ],
    "resolve": [
        "cudalock resolve -r requirements.txt --driver 535.183.01 --gpu A100 --distro ubuntu:22.04",
        "cudalock resolve --upgrade torch",
        "cudalock resolve --check",
        "cudalock resolve --apply-fix 1",
    ],
    "add": ["cudalock add 'timm>=1' einops", "cudalock add --group dev pytest"],
    "remove": ["cudalock remove timm"],
    "install": [
        "cudalock install",
        "cudalock install --download wheels",
        "cudalock install --offline --find-links wheels",
    ],
    "validate": ["cudalock validate", "cudalock validate --binary target/debug/app"],
    "explain": [
        "cudalock explain torch==2.8.0 torchtext --host node.toml",
        "cudalock explain torch --matrix",
        "cudalock explain --why numpy",
    ],
    "doctor": ["cudalock doctor --prefix .venv", "cudalock doctor --log error.txt"],
    "run": ["cudalock run -- python train.py"],
    "export": ["cudalock export --format requirements", "cudalock export --format dockerfile"],
    "completion": ['eval "$(cudalock completion bash)"'],
}


def make_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the program's parser, and each command's. A flag's `dest` is its setting."""
    parser = argparse.ArgumentParser(
        prog="cudalock",
        description="Resolve, lock, install and validate GPU software for the host it must run on.",
        epilog=f"{_examples('')}\n\n{_EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"cudalock {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, has_json: bool = True) -> argparse.ArgumentParser:
        # An abbreviation that works today would break when a flag is added.
        added = commands.add_parser(
            name,
            help=summary,
            description=summary,
            allow_abbrev=False,
            epilog=_examples(name),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        added.set_defaults(json=False)
        if has_json:
            added.add_argument("--json", action="store_true", help="print one JSON object")
        return added

    sync = command("sync", "lock the project if need be, install it, validate it and repair it")
    _add_requirements(sync)
    sync.add_argument("--locked", action="store_true", help="exit 1 in place of changing the lock")
    sync.add_argument(
        "--test",
        metavar="CMD",
        help="run this shell command last, and if it fails find releases with which it passes",
    )
    _add_saving(sync)
    _add_installing(sync)
    _add_locking(sync)

    host = command("host", "show what this machine is")
    host.add_argument("-o", "--output", type=Path, metavar="FILE", help="save it as a host file")
    host.add_argument(
        "--from",
        dest="paste",
        metavar="FILE",
        help="read a bug report, or a cluster's list of nodes, instead; - is standard input",
    )
    _add_host_flags(host)

    resolve = command("resolve", "choose packages that run on a host, and write a lock")
    _add_requirements(resolve)
    resolve.add_argument(
        "--check", action="store_true", help="exit 1 if the lock is out of date, and write nothing"
    )
    _add_saving(resolve)
    _add_locking(resolve)

    for name, summary, metavar in (
        ("add", "add requirements to the project's file, and lock again", "REQ"),
        ("remove", "take requirements out of the project's file, and lock again", "NAME"),
    ):
        _add_edit(editing := command(name, summary), metavar)
        _add_locking(editing)

    install = command("install", "install a lock into a venv or a conda environment")
    _add_lock(install)
    _add_installing(install)
    install.add_argument(
        "--base", metavar="PYTHON", help="where the lock's base is, if it has moved"
    )
    install.add_argument(
        "--download", type=Path, metavar="DIR", help="only collect the files, for --find-links"
    )
    _add_index_flags(install)

    validate = command("validate", "load a lock in a fresh environment and run a GPU kernel")
    subject = validate.add_mutually_exclusive_group()
    _add_lock(subject)
    subject.add_argument("--prefix", type=Path, metavar="DIR", help="an existing environment")
    validate.add_argument(
        "--binary",
        type=Path,
        metavar="FILE",
        help="check which libtorch a built program loads, and that it keeps CUDA",
    )
    _add_time_limit(validate)
    _add_index_flags(validate)

    explain = command("explain", "say whether requirements work on a host, and if not what would")
    _add_requirements(explain)
    view = explain.add_mutually_exclusive_group()
    view.add_argument("--matrix", action="store_true", help="show every build of torch")
    view.add_argument(
        "--why", metavar="NAME", help="show what needs a locked package, and holds it back"
    )
    explain.add_argument("--lock", type=Path, metavar="LOCK", help="the one for --why")
    _add_host_flags(explain)
    _add_choices(explain)
    _add_index_flags(explain)

    doctor = command("doctor", "find what is wrong with an environment, or behind an error message")
    doctor.add_argument(
        "--prefix",
        type=Path,
        metavar="DIR",
        help="an environment, a libtorch or a NuGet cache; default: .venv, or the active one",
    )
    doctor.add_argument("--log", metavar="FILE", help="a pasted error; - is standard input")
    summary = "with --log, make the changes of that fix, and lock"
    doctor.add_argument("--apply-fix", type=int, action="append", metavar="N", help=summary)
    _add_time_limit(doctor)
    _add_host_flags(doctor)
    _add_choices(doctor)
    _add_index_flags(doctor)

    run = command("run", "run a command with an environment's variables set", has_json=False)
    _add_prefix(run)
    run.add_argument("words", nargs=argparse.REMAINDER, metavar="-- CMD...")

    export = command("export", "print a lock's pins for another package manager", has_json=False)
    _add_lock(export)
    export.add_argument(
        "--format",
        required=True,
        metavar="NAME",
        help="requirements, dockerfile, conda-explicit, notebook, or a prefix such as cargo",
    )
    _add_prefix(export, "where a notebook finds libtorch; ")
    export.add_argument(
        "--output-dir", type=Path, metavar="DIR", help="write files there, replacing none"
    )

    completion = command("completion", "print a script that completes commands", has_json=False)
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))
    return parser, dict(commands.choices)


def _add_locking(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of every command that writes a lock, apart from its inputs."""
    parser.add_argument(
        "-o",
        "--output",
        dest="lock",
        type=Path,
        metavar="LOCK",
        help="pylock.toml (the default) or pylock.NAME.toml",
    )
    parser.add_argument(
        "--upgrade",
        nargs="?",
        const="",
        action="append",
        default=[],
        metavar="NAME",
        help="move that pin, or with no name all of them; repeatable",
    )
    parser.add_argument(
        "--apply-fix",
        type=int,
        action="append",
        default=[],
        metavar="N",
        help="if it is refused, make the changes of that fix, and lock; repeatable",
    )
    _add_host_flags(parser)
    _add_choices(parser)
    parser.add_argument(
        "--validate",
        action="store_true",
        help="install and load the result, and choose again without what fails",
    )
    _add_time_limit(parser)
    _add_index_flags(parser)


def _add_saving(parser: argparse.ArgumentParser) -> None:
    summary = "write what the project's instructions and imports name to requirements.txt"
    parser.add_argument("--save-requirements", action="store_true", help=summary)


def _add_prefix(parser: argparse.ArgumentParser, purpose: str = "") -> None:
    summary = f"{purpose}default: .venv"
    parser.add_argument("--prefix", type=Path, default=Path(".venv"), metavar="DIR", help=summary)


def _add_installing(parser: argparse.ArgumentParser) -> None:
    _add_prefix(parser)
    parser.add_argument(
        "--ignore-host", action="store_true", help="install even if this host cannot run it"
    )
    parser.add_argument("--kernel", action="store_true", help="register it as a Jupyter kernel")


def _add_edit(parser: argparse.ArgumentParser, metavar: str) -> None:
    parser.add_argument("requirements", nargs="*", metavar=metavar)
    for names, value, summary in (
        (["-e", "--editable"], "DIR", "a project that is installed in place"),
        (["-r", "--requirement"], "FILE", "the file to change, in place of the project's"),
        (["--extra"], "NAME", "change that extra of the pyproject.toml"),
        (["--group"], "NAME", "change that dependency group"),
        (["--target"], "NAME", "lock only this one of [tool.cudalock.targets]"),
    ):
        _repeatable(parser, *names, metavar=value, summary=summary)
    _add_fresh(parser)


def _add_fresh(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--fresh", action="store_true", help="take no hosts, flags or inputs from the lock"
    )


def _add_requirements(parser: argparse.ArgumentParser) -> None:
    inputs = parser.add_argument_group("inputs", "With none, the project in this folder is used.")
    inputs.add_argument(
        "requirements",
        nargs="*",
        metavar="REQ",
        help="a requirement, a path or URL, or one such as conda:pytorch or cargo:tch",
    )
    for names, metavar, summary in (
        (["-r", "--requirement"], "FILE", "a requirements file, pyproject.toml or environment.yml"),
        (["-e", "--editable"], "DIR", "a project to install in place"),
        (["--extra"], "NAME", "an extra of the pyproject.toml"),
        (["--group"], "NAME", "a dependency group of the pyproject.toml"),
        (["--target"], "NAME", "only this one of [tool.cudalock.targets]"),
        (["-c", "--constraint"], "FILE", "bounds that apply to packages only if they are needed"),
        (["--constrain"], "REQ", "one such bound"),
        (["--override"], "REQ", "use this in place of what packages declare"),
        (["--with"], "REQ", "require this beside what the project does"),
        (["--without"], "NAME", "leave out the files' own requirement of that package"),
    ):
        _repeatable(inputs, *names, metavar=metavar, summary=summary)
    inputs.add_argument("--all-extras", action="store_true", help="every extra")
    summary = "go by the project's imports, and only prefer the versions in its files"
    inputs.add_argument("--infer", action="store_true", help=summary)
    _add_fresh(inputs)


def _add_lock(parser: argparse._ActionsContainer) -> None:
    summary = "default: pylock.toml, or the target's that fits"
    parser.add_argument("lock", nargs="?", type=Path, metavar="LOCK", help=summary)


def _repeatable(group: argparse._ActionsContainer, *names: str, metavar: str, summary: str) -> None:
    dest = setting_of(names[-1])
    group.add_argument(*names, dest=dest, action="append", metavar=metavar, help=summary)


def _examples(command: str) -> str:
    return "examples:\n" + "\n".join(f"  {line}" for line in _EXAMPLES[command])


def _add_choices(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_argument_group("choices")
    choices.add_argument("--cuda", metavar="VERSION", help="12.8, 12, or cpu")
    choices.add_argument(
        "--as-of", metavar="DATE", help="prefer that day's releases, or with `today` the newest"
    )
    choices.add_argument(
        "--exclude-newer", metavar="DATE", help="ignore files uploaded later; or '7 days'"
    )
    choices.add_argument(
        "--base", metavar="PYTHON", help="keep that environment's packages, and lock only the rest"
    )
    choices.add_argument("--no-build", action="store_true", help="use wheels only")
    choices.add_argument("--pre", action="store_true", help="take pre-releases too")
    _repeatable(choices, "--only-binary", metavar="NAMES", summary="wheels only, for these")
    _repeatable(choices, "--no-binary", metavar="NAMES", summary="sdists only, for these")
    _repeatable(
        choices,
        "--allow",
        metavar="CODE[:PACKAGE]",
        summary="turn a cause of refusal into a warning",
    )


def _add_time_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--time-limit",
        type=float,
        default=300,
        metavar="SECONDS",
        help="for each stage of validation, and each run of a test; default: 300",
    )


def _add_host_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("host", "A flag overrides a file, which overrides detection.")
    _repeatable(flags, "--host", metavar="FILE", summary="a host file; repeat it for a fleet")
    flags.add_argument("--driver", metavar="VERSION", help="such as 535.183.01")
    summary = 'a name ("RTX 4090") or a compute capability (8.9); repeatable'
    _repeatable(flags, "--gpu", metavar="GPU", summary=summary)
    flags.add_argument(
        "--distro", help="such as ubuntu:22.04, which implies glibc and libstdc++, or macos:15"
    )
    flags.add_argument("--glibc", metavar="VERSION", help="such as 2.31")
    flags.add_argument("--python", metavar="VERSION", help="such as 3.11; need not be installed")
    flags.add_argument(
        "--platform",
        help="linux-x86_64, linux-aarch64, windows-x86_64, macos-arm64 or macos-x86_64",
    )
    summary = "such as dotnet=8.0.100; repeatable"
    _repeatable(flags, "--toolchain", metavar="NAME=VERSION", summary=summary)


def _add_index_flags(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group(
        "indexes", "The settings of pip, uv, Poetry, PDM and conda apply."
    )
    flags.add_argument("-i", "--index-url", metavar="URL", help="use in place of PyPI")
    _repeatable(flags, "--extra-index-url", metavar="URL", summary="search first")
    _repeatable(flags, "-f", "--find-links", metavar="PLACE", summary="a folder or page of wheels")
    _repeatable(
        flags,
        "--channel",
        metavar="NAME",
        summary="a conda channel's name or URL, in place of conda-forge; repeatable",
    )
    flags.add_argument("--no-index", action="store_true", help="use only --find-links")
    _repeatable(flags, "--trusted-host", metavar="HOST", summary="do not check its certificate")
    flags.add_argument(
        "--keyring-provider",
        choices=("disabled", "subprocess"),
        help="whether to ask the keyring program for logins; default: disabled",
    )
    flags.add_argument("--offline", action="store_true", help="use only the cache")
