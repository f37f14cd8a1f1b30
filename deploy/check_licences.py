"""Checks a release's licence files against its binaries. `make dist` and the wheel's test both use it."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent


def missing_licences(folder: Path, binaries: list[Path]) -> list[str]:
    """Names what the licence files in the folder lack. Go records in each binary what it has linked."""
    record = subprocess.run(["go", "version", "-m", *binaries], check=True, capture_output=True, text=True).stdout
    modules = {f"{name}@{version}" for name, version in re.findall(r"^\tdep\t(\S+)\t(\S+)", record, re.MULTILINE)}
    if not modules:
        raise ValueError(f"Go finds no modules in {binaries}")
    notices = (folder / "THIRD_PARTY_NOTICES").read_text()
    titles = re.findall(r"^(.*)\nSource: \S+\n=+\n\n--- ", notices, re.MULTILINE)
    missing = sorted(modules - set(titles))
    if not any(title.startswith("Go's runtime") for title in titles):
        missing.append("Go's runtime")
    if (folder / "LICENSE").read_text() != (ROOT / "LICENSE").read_text():
        missing.append("this project's licence")
    return missing
