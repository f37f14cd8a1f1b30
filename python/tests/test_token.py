"""The token comes from the environment as it is at setup."""

from mooncake.store import MooncakeDistributedStore
from support import Master, connect


def test_a_wrong_or_missing_token_fails_at_the_first_try(tmp_path, monkeypatch, logged):
    monkeypatch.setenv("MC_AUTH_TOKEN", "right")
    with Master(tmp_path) as master:
        store = connect(master.start().address)
        assert store.put("k", b"v") == 0 and store.get("k") == b"v" and store.close() == 0
        for token, cause in ("wrong", "different tokens"), ("", "uses a token"):
            monkeypatch.setenv("MC_AUTH_TOKEN", token)
            stranger = MooncakeDistributedStore()
            assert stranger.setup("127.0.0.1", "P2PHANDSHAKE", 0, 0, "tcp", "", master.address) == -600
            [line] = logged()
            assert cause in line and "MC_AUTH_TOKEN" in line
