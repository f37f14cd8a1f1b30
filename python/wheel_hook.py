"""Builds the library, the commands and the notices of what they link into the wheel."""

import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GoBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("an editable install would lack the library; run `pip install .` after each change")
        if missing := [tool for tool in ("go", "make") if not shutil.which(tool)]:
            raise RuntimeError(f"{' and '.join(missing)} not found on PATH; building needs Go, gcc and make")
        self._output = tempfile.TemporaryDirectory()
        output = Path(self._output.name)
        subprocess.run(["make", "library", "multicall", "licences", f"BUILD={output}"], cwd=self.root, check=True)

        # The library is loaded by ctypes, so one wheel serves every Python on the platform.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False
        # Hatchling puts LICENSE here. It cannot do so for the notices, which are not a file of the source.
        licences = f"mooncake_go-{self.metadata.version}.dist-info/licenses"
        build_data["force_include"] |= {
            str(output / "THIRD_PARTY_NOTICES"): f"{licences}/THIRD_PARTY_NOTICES",
            str(output / "lib" / "libmooncake.so"): "mooncake/lib/libmooncake.so",
            str(output / "lib" / "commands"): "mooncake/lib/commands",
            str(Path(self.root, "include", "mooncake.h")): "mooncake/include/mooncake.h",
            str(Path(self.root, "include", "mooncake_engine.h")): "mooncake/include/mooncake_engine.h",
        }

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._output.cleanup()
