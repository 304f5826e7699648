"""DJL's engine, from a Maven repository. See https://maven.apache.org/repositories/layout.html."""

import re
from collections.abc import Iterator
from datetime import datetime
from xml.etree import ElementTree

from packageurl.contrib.purl2url import DEFAULT_MAVEN_REPOSITORY

from cudalock.binary.members import Archive
from cudalock.net.documents import MAX_DOCUMENT_BYTES
from cudalock.sources.registries.common import Cells, Client, final, is_final, newer, shim_needs

_GROUP, _ENGINE, _JNI = "ai.djl.pytorch", "pytorch-engine", "pytorch-jni"
DJL = f"maven:{_GROUP}:{_ENGINE}"
_SHIM = re.compile(r"jnilib/linux-x86_64/((?:cpu|cu\d{3})(?:-precxx11)?)/libdjl_torch\.so")


def newer_rows(client: Client, repository: str) -> Iterator[Cells]:
    """A row for each libtorch that has a JNI library, and one for the engine's default."""
    group = f"{repository or DEFAULT_MAVEN_REPOSITORY}/{_GROUP.replace('.', '/')}"

    def listing(artifact: str) -> tuple[list[str], str]:
        text = client.documents.text(f"{group}/{artifact}/maven-metadata.xml")
        root = ElementTree.fromstring(text)
        versions = [each.text or "" for each in root.iterfind(".//{*}versions/{*}version")]
        return versions, root.findtext(".//{*}lastUpdated") or ""

    def jar(artifact: str, version: str) -> str:
        return f"{group}/{artifact}/{version}/{artifact}-{version}.jar"

    engines, updated = listing(_ENGINE)
    for version in newer(DJL, engines):
        jnis = [each.partition("-")[::2] for each in listing(_JNI)[0]]
        jnis = [(libtorch, own) for libtorch, own in jnis if is_final(libtorch) and is_final(own)]
        default = final(client.zipped(jar(_ENGINE, version), _default_libtorch))
        for libtorch in sorted({default, *(each for each, own in jnis if own == version)}):
            cells = {
                "package": DJL,
                "version": version,
                # No release has a date of its own, and none is later than the list.
                "date": str(datetime.strptime(updated[:8], "%Y%m%d").date()),
                "libtorch": f"=={libtorch}",
                "strict": "yes",
                "pins": f"maven:ai.djl:api=={version}",
                "read": f"{_ENGINE} {version}",
            }
            if (libtorch, version) in jnis:
                cells |= client.zipped(jar(_JNI, jni := f"{libtorch}-{version}"), _shims)
                cells["pins"] += f" maven:{_GROUP}:{_JNI}=={jni}"
                cells["read"] = f"{_JNI} {jni}"
            else:
                for _, other in [each for each in jnis if each[0] == libtorch][-1:]:
                    found = client.zipped(jar(_JNI, f"{libtorch}-{other}"), _shims)
                    cells |= {"shims": found["shims"], "abi": found["abi"]}
                cells["doubt"] = (
                    f"last-resort: has no JNI library for libtorch {libtorch} on Maven Central, "
                    "so DJL downloads one when it first runs"
                )
            yield cells


def _default_libtorch(jar: Archive) -> str:
    with jar.open(f"{_ENGINE}.properties") as file:
        text = file.read(MAX_DOCUMENT_BYTES).decode()
    return str(re.findall(r"(?m)^pytorch_version=(\S+)", text)[0])


def _shims(jar: Archive) -> Cells:
    paths = {found[1]: found[0] for found in map(_SHIM.fullmatch, sorted(jar.names())) if found}
    cells = shim_needs(jar, paths[min(paths)]) | {"shims": " ".join(paths)}
    return cells | ({"abi": ""} if any("-" in shim for shim in paths) else {})
