"""What a router sees: events through pyzmq, the query for a prefix, pins and quotas."""

import json
import socket
import time
from contextlib import ExitStack

import msgpack
import pytest
import zmq

import mooncake
from mooncake.store import ReplicateConfig
from support import PATIENCE, KiB, MiB, connect, fetch, publishing, wait_until


class Router:
    """Keeps the keys as Dynamo does: it reads no medium, and forgets everything at a gap."""

    def __init__(self, *masters, **options):
        self.context = zmq.Context()
        self.socket = self.context.socket(zmq.SUB)
        for name, value in options.items():
            setattr(self.socket, name, value)
        self.socket.subscribe(b"")
        for master in masters:
            self.socket.connect(master.events)
        self.keys, self.events, self.last, self.starts = set(), [], 0, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.destroy(0)

    def until(self, done):
        deadline = time.monotonic() + PATIENCE
        while not done():
            assert self.socket.poll(1000 * max(0, deadline - time.monotonic())), f"it has {len(self.keys)} keys"
            topic, number, payload = self.socket.recv_multipart()
            stamp, events, rank = msgpack.unpackb(payload)
            assert (topic, len(number), type(stamp), type(rank), 0 < len(events) <= 64) == (b"", 8, int, int, True)
            self.last, expected = int.from_bytes(number, "big"), self.last + 1
            assert self.last in (1, expected)
            if self.last == 1:
                assert events[0]["event_type"] == "cleared"
                self.keys, self.starts = set(), self.starts + 1
            self.events += events
            for event in events:
                if event["event_type"] == "stored":
                    self.keys.add(event["object_key"])
                elif event["event_type"] == "removed":
                    self.keys.discard(event["object_key"])

    def until_it_has(self, keys):
        self.until(lambda: self.starts and self.keys == set(keys))


def status(master):
    return json.loads(fetch(master.http_port, "/kv_events/status"))


def test_a_late_subscriber_gets_what_is_stored_and_then_each_change(tmp_path):
    with publishing(tmp_path / "m", "--kv_events_model_name=llama", "--kv_events_dp_rank=3").start() as master:
        store, early = connect(master.address, tenant_id="team"), [f"early{i}" for i in range(3000)]
        assert store.put_batch(early, [b"v"] * len(early)) == 0
        assert store.put(b"\xff", b"not text") == 0
        with Router(master, heartbeat_ivl=20) as router:
            router.until_it_has(early)
            assert store.put("k", b"1", ReplicateConfig(group_ids=["g"])) == store.upsert("k", b"2") == 0
            assert store.remove("early0") == 0
            router.until_it_has([*early[1:], "k"])
            assert [event["event_id"] for event in router.events] == list(range(1, len(router.events) + 1))
            stored, removed, again, _ = router.events[-4:]
            shared = {"model_name": "llama", "block_size": None, "additional_salt": None, "lora_name": None}
            shared |= {"tenant_id": "team", "backend_id": "b", "medium": "cpu", "dp_rank": 3, "group_id": "g"}
            shared |= {"object_key": "k", "seq_hashes": [], "block_hashes": [], "base_block_idx": None}
            own = dict.fromkeys(("session_id", "parent_hash", "token_ids", "parent_block_hash"))
            for event in stored, removed, again:
                assert abs(event.pop("timestamp") / 1000 - time.time()) < PATIENCE
                del event["event_id"]
            assert stored == again == shared | own | {"event_type": "stored", "type": "BlockStored"}
            assert removed == shared | {"event_type": "removed", "type": "BlockRemoved"}
            counts = status(master)
            assert (counts["published_events"], counts["skipped_keyless_events"]) == (len(router.events), 1)

            store.close()  # The values go with their holder.
            router.until_it_has([])
            assert router.starts == 1


def test_a_value_that_is_still_on_disk_is_not_announced_as_gone(tmp_path):
    with publishing(tmp_path / "m").start() as master, Router(master) as router:
        router.until_it_has([])
        store = connect(master.address, segment=4 * MiB, enable_ssd_offload=True, ssd_offload_path=str(tmp_path))
        keys = [f"k{i}" for i in range(8)]
        assert [store.put(key, bytes(MiB)) for key in keys] == [0] * 8
        router.until_it_has(keys)
        assert not [event for event in router.events if event["event_type"] == "removed"]
        assert len([event for event in router.events if event["medium"] == "disk"]) >= 4
        assert store.remove_all(True) == 8
        router.until_it_has([])
        store.close()


def test_a_slow_subscriber_is_dropped_and_ends_up_right(tmp_path):
    with ExitStack() as stack:
        master = stack.enter_context(publishing(tmp_path / "m", "--kv_events_queue_capacity=1000")).start()
        slow, quick = (stack.enter_context(Router(master, **o)) for o in ({"rcvhwm": 1, "rcvbuf": 4 * KiB}, {}))
        slow.until_it_has([])
        quick.until_it_has([])
        store, keys = stack.enter_context(mooncake.Store(master.address, segment_size="16MB", host="127.0.0.1")), []
        while not status(master)["dropped_subscribers"]:
            assert len(keys) < 100_000
            keys += (batch := [f"{len(keys) + i:01000}" for i in range(500)])
            store.put_many(dict.fromkeys(batch, b"v"))
            quick.until(lambda stored=keys: len(quick.keys) == len(stored))
        slow.until(lambda: len(slow.keys) == len(keys))
        assert (slow.keys, slow.starts, quick.starts) == (set(keys), 2, 1)


def test_a_subscriber_ends_up_right_after_a_failover(tmp_path):
    with ExitStack() as stack:
        masters = [stack.enter_context(publishing(tmp_path / str(i))) for i in range(3)]
        peers = ",".join(master.address for master in masters)
        for master in masters:
            master.command.append(f"--peers={peers}")
            master.launch()
        store = stack.enter_context(mooncake.Store(peers, segment_size="16MB", host="127.0.0.1"))
        router = stack.enter_context(Router(*masters))
        store.put_many({"stays": b"v", "goes": b"v"})
        router.until_it_has(["stays", "goes"])
        wait_until(lambda: all(master.serves() for master in masters), "the group is whole")
        for master in masters:
            if fetch(master.http_port, "/role") == "leader":
                master.kill()
                break
        store.remove("goes", force=True)
        store.put("new", b"v")
        router.until_it_has(["stays", "new"])


def test_a_stranger_on_the_port_of_the_events_is_turned_away(tmp_path):
    with publishing(tmp_path / "m", "--kv_events_emit_legacy_compat=false").start() as master:
        with socket.create_connection(master.ports[-1].getsockname()) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n".ljust(64))
            wait_until(lambda: "does not speak ZMTP" in master.log.read_text(), "the master says why")
        with Router(master) as router:
            router.until_it_has([])
            assert "type" not in router.events[0]


def test_a_prefix_is_counted_by_host_and_can_be_pinned(master):
    with mooncake.Store(master.address, segment_size="2MB", host="127.0.0.2") as store:
        store.put_many({"a": bytes(MiB // 2), "b": bytes(MiB // 2)})
        assert store.query_prefix(["a", "b", "absent", "a"]) == (2, {"127.0.0.2": (2, 2, 0)})
        assert store.query_prefix([]) == (0, {})
        assert store.pin(["a", "absent"], 600) == [True, False]
        for i in range(8):
            store.put(str(i), bytes(MiB // 2))
        assert store.query_prefix(["a", "b"]).hosts["127.0.0.2"].memory == 1
        for seconds in -1, 1e30, float("nan"):
            with pytest.raises(mooncake.InvalidError):
                store.pin(["a"], seconds)


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--tenant_eviction_high_watermark_ratio=0"], -1700)])
def test_mooncakes_flags_choose_between_eviction_and_refusal(own_master, tmp_path, flags, code):
    policy = tmp_path / "quotas.yaml"
    policy.write_text("version: 1\ntenants:\n  - name: team\n    quota: 2MB\n")
    own_master.command += ["--enable_multi_tenants", f"--tenant_quota_connector_uri={policy}", *flags]
    unlisted, team = connect(own_master.start().address), connect(own_master.address, 0, tenant_id="team")
    assert [team.put(str(i), bytes(MiB)) for i in range(3)] == [0, 0, code]
    assert (sum(team.batch_is_exist(["0", "1", "2"])), unlisted.put("k", b"v")) == (2, -1701)
    team.close()
    unlisted.close()
