"""What cargo builds, and what it knows of the packages that go into the program."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
# Other flags and another compiler would otherwise replace the checkout's own build.
TARGET_FOLDER = PROJECT / "target" / "dist"
OWN_NAME = "refract-harness"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    description: str
    licence: str
    authors: list[str]
    repository: str | None
    folder: Path


@dataclass(frozen=True)
class Built:
    program: Path
    # Where llama.cpp's libraries and modules were installed.
    llama_folder: Path


def output_of(command: list[str], environment: dict[str, str] | None = None) -> str:
    variables = {**os.environ, **(environment or {})}
    return subprocess.check_output(command, cwd=PROJECT, env=variables, encoding="utf-8")


def remove_dangling_links() -> None:
    """llama-cpp-sys-2 leaves some, and its next build panics when it finds them."""
    for link in (TARGET_FOLDER / "release").glob("**/lib*"):
        if link.is_symlink() and not link.exists():
            link.unlink()


def build(features: list[str], environment: dict[str, str], link_arguments: list[str]) -> Built:
    remove_dangling_links()
    command = ["cargo", "rustc", "--release", "--locked", "--bin", "refract"]
    command += ["--features", ",".join(features), "--target-dir", str(TARGET_FOLDER)]
    command += ["--message-format", "json-render-diagnostics"]
    command += ["--", "-C", "strip=symbols", *link_arguments]
    # The empty flags replace the checkout's, which are for this machine's processor.
    for_any_machine = {"CARGO_ENCODED_RUSTFLAGS": "", "CARGO_INCREMENTAL": "0"}
    lines = output_of(command, {**environment, **for_any_machine}).splitlines()
    messages = [json.loads(line) for line in lines]

    [program] = [message["executable"] for message in messages if message.get("executable")]
    scripts = [message for message in messages if message["reason"] == "build-script-executed"]
    [llama] = [script for script in scripts if "llama-cpp-sys-2" in script["package_id"]]
    return Built(Path(program), Path(llama["out_dir"]))


def packages(*flags: str) -> list[Package]:
    text = output_of(["cargo", "metadata", "--locked", "--format-version", "1", *flags])
    return [
        Package(
            name=entry["name"],
            version=entry["version"],
            description=entry["description"] or "",
            licence=entry["license"] or "see its files",
            authors=entry["authors"],
            repository=entry["repository"],
            folder=Path(entry["manifest_path"]).parent,
        )
        for entry in json.loads(text)["packages"]
    ]


def own_package() -> Package:
    [package] = packages("--no-deps")
    return package


def linked_packages(features: list[str]) -> list[Package]:
    """The dependencies whose code may end up in the program, on this platform."""
    selection = ["--features", ",".join(features)]
    tree = ["cargo", "tree", "--locked", "--edges", "normal,no-proc-macro", "--prefix", "none"]
    lines = output_of(tree + selection).splitlines()
    linked = {tuple(line.split()[:2]) for line in lines}
    return [
        package
        for package in packages(*selection)
        if (package.name, f"v{package.version}") in linked and package.name != OWN_NAME
    ]
