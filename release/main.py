"""Writes this platform's release to dist/: an archive, a wheel, and their checksums."""

import argparse
import hashlib
import platform
import shutil
import tarfile
from pathlib import Path

import cargo
import licences
import wheel_file
from linux import Linux
from systems import MacOs, System, Windows

DIST = cargo.PROJECT / "dist"
STAGING = cargo.TARGET_FOLDER / "staging"


def this_system(toolchain: Path | None, gpu: str) -> System:
    if toolchain is not None:
        return Linux(toolchain, gpu)
    if platform.system() == "Darwin":
        return MacOs()
    return Windows()


def processor() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def stage(folder: Path, system: System, features: list[str]) -> None:
    """Builds the program, and puts all that it needs into one folder."""
    built = cargo.build(features, system.build_environment(), system.link_arguments())
    shutil.rmtree(STAGING, ignore_errors=True)
    folder.mkdir(parents=True)
    modules = list((built.llama_folder / "backends").iterdir())
    for file in [built.program, *system.libraries(built.llama_folder), *modules]:
        shutil.copy(file, folder)
    system.finish(folder)
    shutil.copy(cargo.PROJECT / "LICENSE", folder)
    notices = licences.of_all(features, system.runtime_notices())
    (folder / licences.FILE_NAME).write_text(notices, encoding="utf-8")


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def write_archive(folder: Path) -> Path:
    path = STAGING / f"{folder.name}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name, filter=without_owner)
    return path


def write_checksums(files: list[Path]) -> Path:
    lines = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files]
    path = STAGING / "SHA256SUMS"
    path.write_bytes("".join(lines).encode())
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", choices=["", "cuda", "vulkan"], default="")
    parser.add_argument("--toolchain", type=Path, help="on Linux, the compiler's conda prefix")
    arguments = parser.parse_args()

    system = this_system(arguments.toolchain, arguments.gpu)
    package = cargo.own_package()
    gpus = [arguments.gpu] if arguments.gpu else []
    folder = STAGING / "-".join(["refract", package.version, processor(), system.name, *gpus])
    stage(folder, system, ["portable", *gpus])

    files = [write_archive(folder)]
    # A wheel's name cannot say which GPU it is for.
    if not gpus:
        files.append(wheel_file.write(folder, package, system.wheel_platform(), STAGING))
    files.append(write_checksums(files))

    shutil.rmtree(DIST, ignore_errors=True)
    DIST.mkdir()
    for file in files:
        print(f"dist/{file.name}: {file.stat().st_size:,} bytes")
        shutil.move(file, DIST)


if __name__ == "__main__":
    main()
