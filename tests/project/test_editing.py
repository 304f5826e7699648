"""`add` and `remove` change the project's own file, and nothing else in it. All is loopback."""

import itertools
import signal
import tomllib
from pathlib import Path

import pytest

from cudalock.workflow import resolve
from support.crashes import child_runs
from support.fakes import torch_wheel
from support.packages import wheel
from support.projects import commit, write_project

TXT, TOML, YML = "requirements.txt", "pyproject.toml", "environment.yml"
LOCK = Path("pylock.toml")
HEAD = '# Ours\n[project]\nname = "mine"\nversion = "1"\n'
POETRY = '[tool.poetry]\nname = "mine"\n\n[tool.poetry.dependencies]\npython = "^3.9"\n'
RUFF = "\n# Lint\n[tool.ruff]\nline-length = 9\n"

# The file, with what `add` puts in it between « and », and the arguments.
ADDITIONS = {
    "lines": (TXT, "# é\nlib==1  # why\n\n# end\n«new>=1\n»", "new>=1"),
    "no lines": (TXT, "«new\n»", "new"),
    "a column": (
        TOML,
        f'{HEAD}dependencies = [\n  "lib",  # why\n«  "new",\n»  # end\n]\n{RUFF}',
        "new",
    ),
    "no last comma": (TOML, f"{HEAD}dependencies = [\n\t'lib'«,» # why\n«\t'new'\n»]\n", "new"),
    "a row": (TOML, f'{HEAD}dependencies = [ "lib"«, "new"», ] # ]\n', "new"),
    "an empty row": (TOML, f'{HEAD}dependencies = [«"new"»]\n', "new"),
    "an empty column": (TOML, f'{HEAD}dependencies = [\n«    "new",\n»]\n', "new"),
    "no list": (TOML, f'{HEAD}«dependencies = [\n    "new"\n]\n»{RUFF}', "new"),
    "a look-alike": (
        TOML,
        f'{HEAD}description = """\ndependencies = ["a"]\n"""\ndependencies = ["lib"«, "new"»]\n',
        "new",
    ),
    "a new group": (
        TOML,
        f'{HEAD}dependencies = ["lib"]\n«\n[dependency-groups]\ndev = [\n    "new"\n]\n»',
        "new --group=dev",
    ),
    "uv's group": (
        TOML,
        f'{HEAD}[tool.uv]\ndev-dependencies = ["lib"«, "new"»]\n',
        "new --group=dev",
    ),
    "a dotted extra": (
        TOML,
        f'{HEAD}optional-dependencies.a = ["lib"]\n«optional-dependencies.b = [\n    "new"\n]\n»',
        "new --extra=b",
    ),
    "an extra": (
        TOML,
        f'{HEAD}optional-dependencies = {{ My_Gpu = ["lib"«, "new"»] }}\n',
        "new --extra=my-gpu",
    ),
    "poetry": (TOML, f'{POETRY}lib = "^1"\n«new = ">=1,<2"\n»{RUFF}', "new>=1,<2"),
    "poetry's group": (
        TOML,
        f'{POETRY}lib = "^1"\n«\n[tool.poetry.group.dev.dependencies]\nnew = "*"\n»',
        "new --group=dev",
    ),
    "an empty table at the end": (
        TOML,
        f'{POETRY}lib = "^1"\n\n[tool.poetry.dev-dependencies]\n«new = "*"\n\n»',
        "new --group=dev",
    ),
    "a name that a tool has too": (
        TOML,
        f'{HEAD}[tool.tox]\nenvs = ["dev"]\n«\n[dependency-groups]\ndev = [\n    "new"\n]\n»',
        "new --group=dev",
    ),
    "poetry's extra": (
        TOML,
        f'{POETRY}lib = "^1"\n«new = {{ version = "*", optional = true }}\n'
        '\n[tool.poetry.extras]\ngpu = [\n    "new"\n]\n»',
        "new --extra=gpu",
    ),
    "conda": (
        YML,
        "dependencies:\n- python # why\n«- zlib>=1\n»- pip:\n  - lib\n# end\n",
        "conda:zlib>=1",
    ),
    "pip": (YML, "dependencies:\n  - pip:\n    - lib\n«    - new\n»  # end\n  - python\n", "new"),
    "no pip": (YML, "dependencies:\n  - python\n«  - pip:\n      - new\n»name: a\n", "new"),
    "flow": (YML, 'dependencies: [python«, {pip: ["new>=1,<2"]}»]\n', "new>=1,<2"),
}
SAVED = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").removesuffix("\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-be"),
}


@pytest.fixture(autouse=True)
def packages(index):
    for name in ("lib", "new"):
        index.add(name, "1")
    index.add("picky", requires=["lib>=5"])


def locked(path=LOCK):
    return {
        each["name"]: each.get("version") for each in tomllib.loads(path.read_text())["packages"]
    }


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("case", "saved"),
    [
        (case, saved)
        for case, saved in itertools.product(ADDITIONS, SAVED)
        if saved == "plain" or case in ("lines", "a new group", "poetry's extra", "no pip")
        if saved != "utf-16" or ADDITIONS[case][0] != TOML
    ],
)
def test_add_and_then_remove(cudalock, request, case, saved):
    name, marked, arguments = ADDITIONS[case]
    if name == YML:
        request.getfixturevalue("channel").add("zlib", "1")
    parts = marked.replace("»", "«").split("«")
    before, after = (SAVED[saved]("".join(each)) for each in (parts[::2], parts))
    (path := Path(name)).write_bytes(before)
    package = arguments.split()[0].partition(">")[0].removeprefix("conda:")
    result = cudalock("add", *arguments.split())
    assert (result.code, path.read_bytes()) == (0, after), result.err
    assert f'name = "{package}"' in LOCK.read_text()
    assert cudalock("resolve", "--check").code == 0
    result = cudalock("remove", package)
    assert (result.code, path.read_bytes()) == (0, before), result.err
    assert f'name = "{package}"' not in LOCK.read_text()


@pytest.mark.parametrize(
    ("name", "before", "argument", "after"),
    [
        (TXT, "LIB[a] >= 0.5  # why\nnew\n", "lib==1", "lib[a]==1  # why\nnew\n"),
        (TXT, "lib==1\n", "lib", "lib==1\n"),
        (TXT, "lib==1 # why\n", "lib[a]", "lib[a]==1 # why\n"),
        (TXT, "lib==2; os_name=='nt'\n", "lib==1", "lib==2; os_name=='nt'\nlib==1\n"),
        (TXT, f"lib==2 \\\n  --hash=sha256:{'0' * 64}\nnew\n", "lib==1", "lib==1\nnew\n"),
        (TOML, f"{HEAD}dependencies = ['lib>9']\n", "lib<9", f"{HEAD}dependencies = ['lib<9']\n"),
        (
            TOML,
            f'{POETRY}[tool.poetry.dependencies.lib]\nversion = "^3" # why\nsource = "pypi"\n',
            "lib==1",
            f'{POETRY}[tool.poetry.dependencies.lib]\nversion = "==1" # why\nsource = "pypi"\n',
        ),
        (YML, "dependencies:\n- zlib=9 # why\n", "zlib==1", "dependencies:\n- zlib==1 # why\n"),
    ],
)
def test_one_that_is_there_changes_in_place(cudalock, channel, name, before, argument, after):
    channel.add("zlib", "1")
    Path(name).write_text(before)
    result = cudalock("add", argument)
    assert (result.code, Path(name).read_text()) == (0, after), result.err


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('["new", "lib"]', '["lib"]'),
        ('[\n  "new", # why\n  "lib"\n]', '[\n  "lib"\n]'),
        ('[\n  "lib", "NEW>0", # why\n]', '[\n  "lib", # why\n]'),
        ('[ "new"\n, "lib"\n]', '[ \n "lib"\n]'),
        ('["new; os_name==\'nt\'", "lib", "new"]', '["lib"]'),
        ('[\n    "new",\n]', "[\n]"),
    ],
)
def test_removing_from_a_list(cudalock, before, after):
    Path(TOML).write_text(f"{HEAD}dependencies = {before}\n")
    assert cudalock("remove", "new").code == 0
    assert Path(TOML).read_text() == f"{HEAD}dependencies = {after}\n"


def test_other_pins_and_the_hosts_stay(cudalock, index):
    for version, cuda in (("2.8.0", "12.8"), ("2.11.0", "13.0")):
        index.publish(torch_wheel(version, cuda=cuda))
    Path(TXT).write_text("lib\n")
    assert cudalock("resolve", "--driver=535.183.01", "--gpu=A100").code == 0
    before = everything()
    index.add("lib", "2")
    result = cudalock("add", "torch", "--json")
    assert result.pins == {"lib": "1", "torch": "2.8.0"}
    assert result.json["edits"] == [{"file": TXT, "line": 2, "old": [], "new": ["torch"]}]
    assert cudalock("remove", "torch").code == 0
    assert everything() == before


def test_each_target_is_locked(cudalock):
    targets = '[tool.cudalock.targets]\na = {}\nb = {platform = "macos-arm64", groups = ["dev"]}\n'
    Path(TOML).write_text(f'{HEAD}dependencies = ["lib"]\n{targets}')
    assert "the target a lacks the group dev" in cudalock("add", "new", "--group=dev").err
    assert [list(locked(Path(f"pylock.{n}.toml"))) for n in "ab"] == [["lib"], ["lib", "new"]]
    assert cudalock("remove", "new").code == 0  # The group stays, since a target names it.
    assert list(locked(Path("pylock.b.toml"))) == ["lib"]


def test_included_files(cudalock, channel):
    Path(YML).write_text("dependencies:\n- pip:\n  - -r parts/a.txt\n")
    Path("parts").mkdir()
    Path("parts/a.txt").write_text("-r b.txt\n-c c.txt\n")
    Path("parts/b.txt").write_text("lib\nnew\n")
    Path("parts/c.txt").write_text("new<5\n")
    assert cudalock("add", "lib==1").code == cudalock("remove", "new").code == 0
    assert [Path(f"parts/{n}.txt").read_text() for n in "bc"] == ["lib==1\n", "new<5\n"]
    assert locked() == {"lib": "1"}


def test_the_file_that_has_the_dependencies_is_changed(cudalock):
    Path(TOML).write_text(HEAD)
    Path(TXT).write_bytes(b"lib # caf\xe9\n")
    assert cudalock("add", "new").pins == {"lib": "1", "new": "1"}
    assert (Path(TOML).read_text(), Path(TXT).read_bytes()) == (HEAD, b"lib # caf\xe9\nnew\n")


@pytest.mark.parametrize(
    ("name", "text", "added"),
    [
        (TXT, "lib\n", "-e ./libs/part"),
        (TOML, f'{HEAD}dependencies = ["lib"]\n', 'part = { path = "libs/part", editable = true }'),
        (TOML, f'{POETRY}lib = "*"\n', 'part = { path = "libs/part", develop = true }'),
    ],
)
def test_a_folder_is_written_as_its_path(cudalock, name, text, added):
    write_project(Path("libs/part"), "part", ["new"])
    Path(name).write_text(text)
    assert cudalock("add", "-e", "./libs/part").code == 0
    assert (Path(name).read_text().splitlines()[-1], "new" in locked()) == (added, True)
    assert (cudalock("remove", "part").code, Path(name).read_text()) == (0, text)


def test_a_repository_needs_its_name_in_a_pyproject(cudalock, tmp_path):
    write_project(tmp_path / "part", "part", [])
    commit(tmp_path / "part", "v1")
    Path(TOML).write_text(POETRY)
    url = f"git+{(tmp_path / 'part').as_uri()}@v1"
    assert "NAME @ PLACE" in cudalock("add", url).err
    assert cudalock("add", f"part @ {url}").code == 0
    assert f'part = {{ git = "{url[4:-3]}", rev = "v1" }}' in Path(TOML).read_text()


def test_the_files_that_setuptools_reads(cudalock):
    files = 'dependencies = {file = "base.in"}\noptional-dependencies.x = {file = ["x.in"]}\n'
    dynamic = 'dynamic = ["dependencies", "optional-dependencies"]\n'
    Path(TOML).write_text(text := f"{HEAD}{dynamic}[tool.setuptools.dynamic]\n{files}")
    Path("base.in").write_text("lib==7 # why\n")
    Path("x.in").write_text("")
    assert cudalock("add", "new", "--extra=x", "--apply-fix=1").pins == {"lib": "1", "new": "1"}
    found = [Path(name).read_text() for name in (TOML, "base.in", "x.in")]
    assert found == [text, "lib==1 # why\n", "new\n"]
    assert cudalock("remove", "new").pins == {"lib": "1"}


def test_a_refusal_changes_nothing(cudalock):
    Path(TXT).write_text("lib\n")
    assert cudalock("resolve").code == 0
    before = everything()
    result = cudalock("add", "new", "picky", "--json")
    assert (result.code, result.codes(), everything()) == (1, ["no-build"], before)


@pytest.mark.parametrize(
    ("name", "text", "arguments", "message"),
    [
        (TXT, "lib\nnew =! 1\n", "add new", "requirements.txt:2"),
        (TXT, "lib\n--odd\n", "remove lib", "requirements.txt:2"),
        (TXT, "lib\n", "add new=1", "not a valid requirement"),
        (TXT, "lib\n", "add absent", "absent"),
        (TXT, "lib\n", "remove lib libb", "libb is not among"),
        (TXT, "lib\n", "add new --group=dev", "those of a pyproject.toml"),
        (TXT, "lib \\\n", "add new", "requirements.txt:1"),
        (TOML, f'{HEAD}dynamic = ["dependencies"]\n', "add new", "pyproject.toml:5"),
        (TOML, f"{HEAD}dependencies = [\n", "add new", "not valid TOML"),
        (TOML, f'{HEAD}[dependency-groups]\na = ["lib"]\nb = ["lib"]\n', "remove lib", "--group b"),
        (YML, "dependencies:\n- a\n - b: c\n", "add new", "environment.yml:3"),
        ("notes.txt", "", "remove lib", "not among the requirements"),
    ],
)
def test_bad_input(cudalock, name, text, arguments, message):
    Path(name).write_bytes(text.encode())
    result = cudalock(*arguments.split())
    assert (result.code, everything()) == (2, {Path(name): text.encode()})
    assert message in result.err


def test_no_secret_is_written(cudalock, new_index, monkeypatch):
    private = new_index()
    private.login = "me:hunter2"
    url = private.file_url(private.publish(wheel("acme", "1")))
    Path(TXT).write_text("lib\n")
    results = [
        cudalock("add", f"acme @ {url}?token=hunter2"),
        cudalock("add", f"acme @ {url.replace('://', '://me:hunter2@')}", "--json"),
    ]
    assert [each.code for each in results] == [2, 0]
    assert Path(TXT).read_text() == f"lib\nacme @ {url}\n"
    assert "hunter2" not in f"{results}{everything()}"
    monkeypatch.setenv("WORD", "hunter2")
    text = f"acme @ {url.replace('://', '://me:${WORD}@')}"
    assert (cudalock("add", text).code, Path(TXT).read_text()) == (0, f"lib\n{text}\n")


def test_an_edit_that_is_made_meanwhile_is_kept(cudalock, monkeypatch):
    def slowly(*arguments, solve=resolve.solve_all):
        Path(TXT).write_bytes(b"lib # mine\n")
        return solve(*arguments)

    Path(TXT).write_text("lib\n")
    monkeypatch.setattr(resolve, "solve_all", slowly)
    assert (cudalock("add", "new").code, everything()) == (4, {Path(TXT): b"lib # mine\n"})


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_add_fails_at_each_step(cudalock, fault):
    def state():
        return Path(TXT).read_bytes(), LOCK.read_bytes()

    Path(TXT).write_text("lib\n")
    assert cudalock("resolve").code == 0
    old = state()
    assert cudalock("add", "new").code == 0
    new = state()
    with child_runs() as child:
        for step in itertools.count(1):
            Path(TXT).write_bytes(old[0])
            LOCK.write_bytes(old[1])
            code, reached = child(["add", "new"], fault, step)
            if not reached:
                break
            assert code == (-signal.SIGKILL if fault == "kill" else 4) or state() == new, step
            assert state() in (old, new), step
            assert (cudalock("add", "new").code, state()) == (0, new), step
    assert (code, step > 2) == (0, True)
