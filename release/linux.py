"""A release for Linux, built with a compiler that links against an old glibc."""

import platform
import re
from pathlib import Path

import cargo
from licences import Notice, standard_text
from systems import LLAMA_LIBRARIES, System

# That of the toolchain in `scripts/dist`.
OLDEST_GLIBC = (2, 28)
# The calls that `build/main.rs` wraps in the program. The libraries' calls go to the same wrappers.
WRAPPED = ["mmap", "munmap", "getenv"]
COMPILER_LIBRARIES = ["libstdc++.so.6", "libgomp.so.1", "libgcc_s.so.1"]
GLIBC_LIBRARY = re.compile(r"(libc|libm|libdl|libpthread|librt|libutil|ld-linux.*)\.so")
GPU_MODULE = re.compile(r"libggml-(cuda|vulkan)")


class Linux(System):
    name = "linux"

    def __init__(self, toolchain: Path, gpu: str) -> None:
        self.toolchain = toolchain
        self.gpu = gpu

    def tool(self, name: str) -> str:
        return str(self.toolchain / "bin" / f"{platform.machine()}-conda-linux-gnu-{name}")

    def build_environment(self) -> dict[str, str]:
        environment = {
            "CC": self.tool("gcc"),
            "CXX": self.tool("g++"),
            "CMAKE_SHARED_LINKER_FLAGS": " ".join(f"-Wl,--wrap={call}" for call in WRAPPED),
        }
        if self.gpu == "cuda":
            environment["CUDACXX"] = str(self.toolchain / "bin/nvcc")
            environment["CUDAHOSTCXX"] = self.tool("g++")
            environment["CUDAToolkit_ROOT"] = str(self.toolchain)
        return environment

    def link_arguments(self) -> list[str]:
        return ["-C", f"linker={self.tool('gcc')}"]

    def libraries(self, llama_folder: Path) -> list[Path]:
        libraries = []
        for name in LLAMA_LIBRARIES:
            [library] = llama_folder.glob(f"lib*/lib{name}.so.0")
            libraries.append(library)
        # These are newer than the compiler's own. A GPU's driver gets them too, and may need that.
        return libraries + [self.toolchain / "lib" / name for name in COMPILER_LIBRARIES]

    def runtime_notices(self) -> list[Notice]:
        terms = (
            "GPL-3.0-or-later WITH GCC-exception-3.1, by the Free Software Foundation; "
            "their source is at https://gcc.gnu.org"
        )
        texts = [standard_text("GPL-3.0-or-later"), standard_text("GCC-exception-3.1")]
        return [Notice(f"GCC's {', '.join(COMPILER_LIBRARIES)}", terms, texts)]

    def finish(self, folder: Path) -> None:
        patchelf = str(self.toolchain / "bin/patchelf")
        for file in folder.iterdir():
            cargo.output_of([self.tool("strip"), "--strip-unneeded", str(file)])
            # An RPATH outranks LD_LIBRARY_PATH, where another llama.cpp may lie.
            cargo.output_of([patchelf, "--force-rpath", "--set-rpath", "$ORIGIN", str(file)])
            self.check_needs(file)

    def check_needs(self, file: Path) -> None:
        """Fails on a file that needs a newer glibc, or a library that is not beside it."""
        readelf = [self.tool("readelf"), "--dynamic", "--version-info", str(file)]
        listing = cargo.output_of(readelf, {"LC_ALL": "C"})
        for major, minor in re.findall(r"Name: GLIBC_(\d+)\.(\d+)", listing):
            if (int(major), int(minor)) > OLDEST_GLIBC:
                raise SystemExit(f"{file.name} needs glibc {major}.{minor}")
        # The GPU's own libraries come with its driver.
        if GPU_MODULE.match(file.name):
            return
        for library in re.findall(r"Shared library: \[(.+)\]", listing):
            if not GLIBC_LIBRARY.match(library) and not file.with_name(library).exists():
                raise SystemExit(f"{file.name} needs {library}, which the release lacks")

    def wheel_platform(self) -> str:
        major, minor = OLDEST_GLIBC
        return f"manylinux_{major}_{minor}_{platform.machine()}"
