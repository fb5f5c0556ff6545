"""One text with the licences of all that a release bundles."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cargo

FILE_NAME = "THIRD-PARTY-LICENCES.txt"
LICENCE_FILE = re.compile(r"(?i)(un)?licen[cs]e|copying|copyright|notice")
SOURCE_SUFFIXES = {".rs", ".py", ".cmake", ".sh"}
RULE = "=" * 100


@dataclass(frozen=True)
class Notice:
    """A part of the release, and the files that give its terms."""

    name: str
    terms: str
    files: list[Path]


def standard_text(identifier: str) -> Path:
    """The text of a common licence, by its SPDX name. Rust installs them for its own parts."""
    root = Path(cargo.output_of(["rustc", "--print", "sysroot"]).strip())
    return root / "share/doc/rust/licenses" / f"{identifier}.txt"


def is_licence(path: Path) -> bool:
    return bool(LICENCE_FILE.match(path.name)) and path.suffix not in SOURCE_SUFFIXES


def standard_texts(package: cargo.Package) -> list[Path]:
    """For a crate that names its licence, and was published without the text."""
    texts = [standard_text(word) for word in re.findall(r"[\w.-]+", package.licence)]
    found = [text for text in texts if text.exists()]
    if not found:
        raise SystemExit(f"{package.name} has no text of its licence, {package.licence}")
    return found


def of_package(package: cargo.Package) -> Notice:
    # Subfolders hold the terms of what a crate vendors, such as llama.cpp, zstd and a font.
    files = sorted(
        path for path in package.folder.rglob("*") if is_licence(path) and path.is_file()
    )
    if not any(file.parent == package.folder for file in files):
        files += standard_texts(package)
    terms = package.licence
    if package.authors:
        terms += f", by {', '.join(package.authors)}"
    return Notice(f"{package.name} {package.version}", terms, files)


def of_all(features: list[str], runtime_notices: list[Notice]) -> str:
    standard_library = Notice(
        "Rust's standard library",
        "MIT OR Apache-2.0, by the Rust Project Developers",
        [standard_text("MIT"), standard_text("Apache-2.0")],
    )
    notices = [standard_library, *runtime_notices]
    notices += [of_package(package) for package in cargo.linked_packages(features)]

    names_by_text = defaultdict(list)
    for notice in notices:
        for file in notice.files:
            text = file.read_text(encoding="utf-8", errors="replace").strip()
            names_by_text[text].append(notice.name)

    parts = ["refract bundles the following, and llama.cpp through llama-cpp-sys-2."]
    parts.append("\n".join(f"{notice.name}: {notice.terms}" for notice in notices))
    for text, names in names_by_text.items():
        parts.append(f"{RULE}\nFor {', '.join(dict.fromkeys(names))}\n{RULE}")
        parts.append(text)
    return "\n\n".join(parts) + "\n"
