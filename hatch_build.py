"""Puts the emulator's native core into a wheel, or beside its sources for an editable install.

Run as a script, it builds a wheel for every system into the folder that it is given, or else into dist/.
"""

import os
import runpy
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder

PACKAGE = "testbench/emulator/native"


class NativeCore(BuildHookInterface):
    def initialize(self, version, build_data):
        native = runpy.run_path(str(Path(self.root, PACKAGE, "build.py")))
        # Set the variable to one of TARGETS to build a wheel for another system.
        target = os.environ.get("TESTBENCH_WHEEL_TARGET") or native["host_target"]()
        self._work = tempfile.TemporaryDirectory()
        if version == "editable":
            # Its name holds a digest of the sources.
            if not (native["FOLDER"] / native["library_name"](target)).exists():
                native["build"](target, native["FOLDER"])
            return
        library = native["build"](target, Path(self._work.name))
        platform = native["TARGETS"].get(target) or sysconfig.get_platform().replace("-", "_").replace(
            ".", "_"
        )
        build_data["force_include"][str(library)] = f"{PACKAGE}/{library.name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform}"  # ctypes loads it into any version of Python

    def finalize(self, version, build_data, artifact_path):
        self._work.cleanup()


def build_every_wheel(folder="dist"):
    root = Path(__file__).resolve().parent
    for target in runpy.run_path(str(root / PACKAGE / "build.py"))["TARGETS"]:
        os.environ["TESTBENCH_WHEEL_TARGET"] = target
        print(
            *WheelBuilder(str(root)).build(directory=str(Path(folder).resolve()), versions=["standard"]),
            flush=True,
        )


if __name__ == "__main__":
    build_every_wheel(*sys.argv[1:])
