"""conda's `environment.yml`, as CEP 24 describes it. It needs the conda extra."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from cudalock.errors import BadInput
from cudalock.files import oddity_in
from cudalock.model.conda import VARIABLE_NAME
from cudalock.model.ecosystems import CONDA
from cudalock.project.collected import Collected, Line, read_text
from cudalock.project.formats.requirements_file import read_lines
from cudalock.tokens import UnsetVariable, with_variables

_KEYS = ("name", "prefix", "channels", "dependencies", "variables", "platforms", "category")
_SELECTORS = {
    "linux-x86_64": {"unix", "linux", "linux64", "x86_64"},
    "linux-aarch64": {"unix", "linux", "aarch64"},
    "windows-x86_64": {"win", "win64", "x86_64"},
    "macos-arm64": {"unix", "osx", "arm64"},
    "macos-x86_64": {"unix", "osx", "osx64", "x86_64"},
}
_KNOWN_SELECTORS = {"ppc64le"}.union(*_SELECTORS.values())


def read_environment(path: Path, platform: str, collected: Collected) -> None:
    """Raises `BadInput`."""
    _EnvironmentReader(path, platform, collected).read()


class _EnvironmentReader:
    """A reader of YAML's nodes, which know their lines and leave `3.10` as it was typed."""

    def __init__(self, path: Path, platform: str, collected: Collected) -> None:
        self._path = path
        self._platform = platform
        self._collected = collected
        self._lines: list[str] = []
        self._pip_lists: set[yaml.Node] = set()

    def read(self) -> None:
        sections = dict(self._pairs(self._document(), "the file"))
        if "dependencies" not in sections:
            raise BadInput(f"{self._path} has no dependencies: section")
        unknown = (key for key in sections if key not in _KEYS)
        self._collected.ignored += (f"{self._path}: the key {key!r} is unknown" for key in unknown)
        for node in self._items(sections.get("channels"), "channels"):
            self._collected.lists["channel"].append(self._channel(self._line(node)))
        for name, node in self._pairs(sections.get("variables"), "variables"):
            value = self._line(node)
            if not re.fullmatch(VARIABLE_NAME, name, re.ASCII) or "\0" in value.text:
                raise value.error(f"{name!r} cannot be an environment variable")
            self._collected.variables[name] = str(node.value)
        requirements = self._collected.requirements
        for node in self._items(sections["dependencies"], "dependencies"):
            self._dependency(node)
        if not any(line.text.startswith(CONDA) for line in requirements):
            requirements.insert(0, Line(f"{CONDA}python", str(self._path)))

    def _document(self) -> yaml.Node | None:
        try:
            text = read_text(self._path)
            self._lines = text.splitlines()
            node: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
            return node
        except yaml.MarkedYAMLError as error:
            number = error.problem_mark.line if error.problem_mark else 0
            # A no-break space, as copied from a web page, upsets only the line after it.
            number = next((n for n, line in enumerate(self._lines) if "\xa0" in line), number)
            oddity = oddity_in("".join(self._lines[number : number + 1]))
            problem = f"not valid YAML: {error.problem}{oddity}"
            raise BadInput(f"{self._path}:{number + 1}: {problem}") from error
        except (yaml.YAMLError, RecursionError) as error:
            reason = str(error).partition("\n")[0]
            raise BadInput(f"{self._path} is not valid YAML: {reason}") from error

    def _dependency(self, node: yaml.Node) -> None:
        if not isinstance(node, yaml.MappingNode):
            line = self._line(node)
            if line.text and self._is_selected(node):
                self._collected.requirements.append(line := line._replace(text=CONDA + line.text))
                self._collected.listed.append(line)
            return
        for key, value in self._pairs(node, "a dependency"):
            selector = re.fullmatch(r"sel\((\w+)\)", key)
            if key == "pip" and value in self._pip_lists:
                continue  # Aliases can repeat a long list many times over.
            if key == "pip":
                self._pip_lists.add(value)
                items = filter(self._is_selected, self._items(value, "pip"))
                read_lines(map(self._line, items), self._path.parent, self._collected)
            elif selector and selector[1] in _KNOWN_SELECTORS:
                if selector[1] in _SELECTORS.get(self._platform, ()):
                    line = self._line(value)
                    self._collected.requirements.append(line._replace(text=CONDA + line.text))
            else:
                hint = f"a version is written {key}=1.2, and only pip: starts a list"
                raise self._at(node).error(f"{key}: is not a dependency", hint)

    def _channel(self, line: Line) -> str:
        text = with_variables(re.sub(r"\$(\w+)", r"${\1}", line.text))
        if not text or "$" in os.path.expandvars(text):
            raise UnsetVariable(
                f"{line.where}: a channel is empty, or has a variable that is not set"
            )
        is_relative = text.startswith(("./", "../"))
        return (self._path.parent / text).resolve().as_uri() if is_relative else text

    def _is_selected(self, node: yaml.Node) -> bool:
        """Whether a node is for this platform, by any comment such as `# [not win]`."""
        rest = "".join(self._lines[node.end_mark.line : node.end_mark.line + 1])
        comment = re.search(r"#\s*\[([\w ()]{1,100})\]\s*$", rest[node.end_mark.column :])
        try:
            return not comment or self._holds(ast.parse(comment[1].strip(), mode="eval").body)
        except (SyntaxError, ValueError):
            return True

    def _holds(self, expression: ast.expr) -> bool:
        match expression:
            case ast.Name(name) if name in _KNOWN_SELECTORS:
                return name in _SELECTORS.get(self._platform, ())
            case ast.UnaryOp(ast.Not(), operand):
                return not self._holds(operand)
            case ast.BoolOp(operator, values):
                return (all if isinstance(operator, ast.And) else any)([*map(self._holds, values)])
        raise ValueError

    def _pairs(self, node: yaml.Node | None, what: str) -> Iterator[tuple[str, yaml.Node]]:
        seen = set()
        for key, value in self._entries(
            node, yaml.MappingNode, f"{what} must be `key: value` lines"
        ):
            line = self._line(key)
            if line.text in seen:
                raise line.error(f"{line.text}: is there twice")
            seen.add(line.text)
            yield line.text, value

    def _items(self, node: yaml.Node | None, what: str) -> list[yaml.Node]:
        return self._entries(node, yaml.SequenceNode, f"{what} must be a list of `- item` lines")

    def _entries(self, node: yaml.Node | None, kind: type[yaml.Node], problem: str) -> list[Any]:
        if node is None or node.tag.endswith(":null"):
            return []
        if not isinstance(node, kind):
            raise self._at(node).error(problem)
        return list(node.value)

    def _line(self, node: yaml.Node) -> Line:
        if not isinstance(node, yaml.ScalarNode):
            raise self._at(node).error(
                "this must be plain text", "check its indentation and colons"
            )
        return self._at(node)._replace(text=node.value.strip())

    def _at(self, node: yaml.Node) -> Line:
        return Line("", f"{self._path}:{node.start_mark.line + 1}")
