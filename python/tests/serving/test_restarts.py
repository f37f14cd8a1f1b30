"""Every process of a site is restarted in turn, and a prompt from before still hits."""

import tempfile
from pathlib import Path

from pool import Pool
from servers import PREFIX, TOKEN_BYTES, VllmWithStore, prompt

from support import wait_until


def test_a_prompt_outlives_every_master_holder_and_engine(launch, tmp_path):
    tokens = prompt("restarts")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as segments, Pool(tmp_path, segments) as pool:

        def wait_until_readable():
            wait_until(lambda: pool.readable_bytes(pool.keys()) == PREFIX * TOKEN_BYTES, "the prefix is in the store")

        with launch(VllmWithStore, pool.start(), segments) as first:
            assert first.ready().ask(tokens).cached == 0
            wait_until_readable()
            own_hit = first.ask(tokens)
            assert len(list(Path(segments).iterdir())) == 2
            pool.restart_masters()
            pool.restart_holder()
            wait_until_readable()
        # The blocks are spread over the holder's segment and the engine's own, which is now away.
        wait_until(lambda: 0 < pool.readable_bytes(pool.keys()) < PREFIX * TOKEN_BYTES, "the engine's part misses")
        with launch(VllmWithStore, pool, segments) as second:
            assert (own_hit.cached, second.ready().ask(tokens)) == (PREFIX, own_hit)
