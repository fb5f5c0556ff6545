"""Packs a release as a wheel, whose commands start the program."""

import base64
import hashlib
import zipfile
from pathlib import Path

import cargo
import licences

MODULE = "refract_harness"
LICENCE_FILES = ["LICENSE", licences.FILE_NAME]
# `uvx` and `pipx run` look for a command with the package's name.
COMMANDS = ["refract", cargo.OWN_NAME]
PLAIN_FILE = 0o100644
EXECUTABLE_FILE = 0o100755


class Wheel:
    """A zip file that lists its entries' hashes."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.record: list[str] = []

    def add(self, name: str, contents: bytes, mode: int = PLAIN_FILE) -> None:
        entry = zipfile.ZipInfo(name)
        entry.external_attr = mode << 16
        self.archive.writestr(entry, contents, zipfile.ZIP_DEFLATED, compresslevel=9)
        digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest())
        self.record.append(f"{name},sha256={digest.decode().rstrip('=')},{len(contents)}")

    def add_lines(self, name: str, lines: list[str]) -> None:
        self.add(name, "".join(f"{line}\n" for line in lines).encode())


def metadata(package: cargo.Package) -> list[str]:
    return [
        "Metadata-Version: 2.1",
        f"Name: {package.name}",
        f"Version: {package.version}",
        f"Summary: {package.description}",
        f"License: {package.licence}",
        "Requires-Python: >=3.8",
        "Description-Content-Type: text/markdown",
        "",
        (cargo.PROJECT / "README.md").read_text(encoding="utf-8"),
    ]


def write(folder: Path, package: cargo.Package, platform_tag: str, destination: Path) -> Path:
    tag = f"py3-none-{platform_tag}"
    info = f"{MODULE}-{package.version}.dist-info"
    path = destination / f"{MODULE}-{package.version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        wheel = Wheel(archive)
        wheel.add(f"{MODULE}/__init__.py", b"")
        wheel.add(f"{MODULE}/__main__.py", Path(__file__).with_name("launcher.py").read_bytes())
        for file in sorted(folder.iterdir()):
            if file.name in LICENCE_FILES:
                wheel.add(f"{info}/licenses/{file.name}", file.read_bytes())
            else:
                wheel.add(f"{MODULE}/bin/{file.name}", file.read_bytes(), EXECUTABLE_FILE)

        commands = [f"{command} = {MODULE}.__main__:main" for command in COMMANDS]
        wheel.add_lines(f"{info}/entry_points.txt", ["[console_scripts]", *commands])
        wheel.add_lines(f"{info}/METADATA", metadata(package))
        layout = ["Wheel-Version: 1.0", "Generator: refract", "Root-Is-Purelib: false"]
        wheel.add_lines(f"{info}/WHEEL", [*layout, f"Tag: {tag}"])
        wheel.add_lines(f"{info}/RECORD", [*wheel.record, f"{info}/RECORD,,"])
    return path
