"""Plays a theme against whichever `mooncake` this Python has: play.py THEME FOLDER SEED...

Each seed's calls and results go to FOLDER/SEED.txt. A play may choose its next call from earlier results,
since only the first difference between two records counts.
"""

import importlib
import sys
from pathlib import Path
from random import Random

from stage import EitherMaster, show


def main(theme, folder, *seeds):
    module, name = theme.split(".")
    with EitherMaster(Path(folder)) as master:
        player = getattr(importlib.import_module(module), name)(master.start(), lambda line: print(line, file=record))
        steps = [getattr(player, name) for name in dir(player) if name.startswith("step_")]
        for seed in seeds:
            with Path(folder, f"{seed}.txt").open("w", buffering=1) as record:
                random = player.random = Random(int(seed))
                player.begin()
                for _ in range(player.length):
                    random.choice(steps)()
                    print(show(player.memories), file=record)
                player.end()
        player.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
