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
    is_named_so = LICENCE_FILE.match(path.name) is not None
    return is_named_so and path.suffix not in SOURCE_SUFFIXES and path.is_file()


def top_texts(package: cargo.Package) -> list[Path]:
    return sorted(filter(is_licence, package.folder.iterdir()))


def borrowed_texts(package: cargo.Package, others: list[cargo.Package]) -> list[Path]:
    """For a crate that was published without its text: its repository's, or the standard one."""
    for other in others:
        is_sibling = (other.repository, other.licence) == (package.repository, package.licence)
        if package.repository and is_sibling and top_texts(other):
            return top_texts(other)
    texts = [standard_text(word) for word in re.findall(r"[\w.-]+", package.licence)]
    found = [text for text in texts if text.exists()]
    if not found:
        raise SystemExit(f"{package.name} has no text of its licence, {package.licence}")
    return found


def of_package(package: cargo.Package, others: list[cargo.Package]) -> Notice:
    # Subfolders hold the terms of what a crate vendors, such as llama.cpp, zstd and a font.
    files = sorted(filter(is_licence, package.folder.rglob("*")))
    if not top_texts(package):
        files += borrowed_texts(package, others)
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
    packages = cargo.linked_packages(features)
    notices += [of_package(package, packages) for package in packages]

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
