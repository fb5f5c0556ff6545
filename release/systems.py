"""What a release needs from each operating system. Linux is in `linux.py`."""

import platform
from abc import ABC, abstractmethod
from pathlib import Path

import cargo
from licences import Notice

LLAMA_LIBRARIES = ["llama", "ggml", "ggml-base"]


class System(ABC):
    # As the archive's name has it.
    name: str

    def build_environment(self) -> dict[str, str]:
        return {}

    def link_arguments(self) -> list[str]:
        """For rustc, when it links the program."""
        return []

    def runtime_notices(self) -> list[Notice]:
        """For those of the `libraries` that are not llama.cpp's."""
        return []

    @abstractmethod
    def libraries(self, llama_folder: Path) -> list[Path]:
        """The shared libraries to ship, under the names by which the program asks for them."""

    @abstractmethod
    def finish(self, folder: Path) -> None:
        """Makes the copies in `folder` fit to leave this machine."""

    @abstractmethod
    def wheel_platform(self) -> str:
        """The last tag in a wheel's name."""


class MacOs(System):
    name = "macos"
    OLDEST = "13.3"

    def build_environment(self) -> dict[str, str]:
        # An OpenMP that Homebrew installed would be missing on other machines.
        return {
            "MACOSX_DEPLOYMENT_TARGET": self.OLDEST,
            "CMAKE_DISABLE_FIND_PACKAGE_OpenMP": "ON",
        }

    def link_arguments(self) -> list[str]:
        return ["-C", "link-arg=-Wl,-rpath,@executable_path"]

    def libraries(self, llama_folder: Path) -> list[Path]:
        return [llama_folder / "lib" / f"lib{name}.0.dylib" for name in LLAMA_LIBRARIES]

    def finish(self, folder: Path) -> None:
        for library in folder.glob("lib*"):
            cargo.output_of(["strip", "-x", str(library)])
            # Apple's chips run only signed code, and stripping voids the linker's signature.
            cargo.output_of(["codesign", "--force", "--sign", "-", str(library)])

    def wheel_platform(self) -> str:
        # A wheel can name only a major version.
        major = self.OLDEST.partition(".")[0]
        return f"macosx_{major}_0_{platform.machine()}"


class Windows(System):
    name = "windows"

    def libraries(self, llama_folder: Path) -> list[Path]:
        return [llama_folder / "bin" / f"{name}.dll" for name in LLAMA_LIBRARIES]

    def finish(self, folder: Path) -> None:
        """Symbols lie in files of their own, and libraries are found beside the program."""

    def wheel_platform(self) -> str:
        return f"win_{platform.machine().lower()}"
