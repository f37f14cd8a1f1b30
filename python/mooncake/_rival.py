"""Notices Mooncake's own wheel, which installs into this package's folder too."""

import os
from pathlib import Path


def refuse_a_shared_folder() -> None:
    """Whichever wheel came last has overwritten files of the other, so neither can be trusted."""
    site = Path(__file__).parent.parent
    try:
        names = os.listdir(site)
    except OSError:  # as in a zip file, where pip installs nothing
        return
    rivals = " ".join(
        name.partition("-")[0].replace("_", "-")
        for name in sorted(names)
        if name.startswith("mooncake_transfer_engine") and name.endswith(".dist-info")
    )
    if rivals:
        raise ImportError(
            f"mooncake-go and {rivals} are both installed in {site}. Both provide the package `mooncake`, so they "
            f"cannot share an environment. Run `pip uninstall mooncake-go {rivals}`, then install the one that you want"
        )
