"""Replicas, tasks and further segments."""

import time

from mooncake.store import ReplicateConfig, TaskStatus, TaskType
from support import MiB, wait_until


def places(store, key):
    return {r.get_memory_descriptor().buffer_descriptor.transport_endpoint for r in store.get_replica_desc(key)}


def finish(store, started):
    task, code = started
    assert code == 0
    wait_until(lambda: store.query_task(task)[0].status in (TaskStatus.SUCCESS, TaskStatus.FAILED), "the task ends")
    response, code = store.query_task(task)
    assert (code, response.id, response.status, response.message) == (0, task, TaskStatus.SUCCESS, "")
    return response


def test_copy_and_move(stores):
    store = stores()
    a, b, c = (holder.get_hostname() for holder in (store, stores(), stores()))
    assert store.put("key", b"value", ReplicateConfig(preferred_segment=a)) == 0
    before = time.time() * 1000

    copied = finish(store, store.create_copy_task("key", [b]))
    assert (copied.type, copied.assigned_client, places(store, "key")) == (TaskType.REPLICA_COPY, b, {a, b})
    assert before - 1 <= copied.created_at_ms_epoch <= copied.last_updated_at_ms_epoch <= time.time() * 1000
    assert finish(store, store.create_move_task("key", a, c)).type == TaskType.REPLICA_MOVE
    assert (places(store, "key"), store.get("key")) == ({b, c}, b"value")

    assert store.create_copy_task("none", [a]) == ((0, 0), -704)
    assert store.create_copy_task("key", []) == store.create_copy_task("key", ["unknown"]) == ((0, 0), -600)
    assert store.create_move_task("key", a, b) == store.create_move_task("key", b, "\0") == ((0, 0), -600)
    assert store.query_task((1, 2)) == (None, -1400)


def test_clearing_takes_only_own_unleased_replicas(stores):
    store, other = stores(), stores()
    assert store.put_batch(["all", "one", "leased"], [b"x"] * 3, ReplicateConfig(replica_num=2)) == 0
    assert other.put("theirs", b"x") == 0 and store.is_exist("leased") == 1
    assert store.batch_replica_clear(["all", "leased", "theirs", "none"]) == ["all"]
    assert store.batch_replica_clear(["one"], "unknown") == []
    assert store.batch_replica_clear(["one"], store.get_hostname()) == ["one"]
    assert (places(store, "all"), places(store, "one")) == (set(), {other.get_hostname()})
    assert store.batch_is_exist(["leased", "theirs"]) == [1, 1]


def test_a_further_segment_hands_its_values_on_only_with_grace(stores):
    store = stores(segment=0)
    for grace, kept in (0, b""), (60, b"value"):
        mounted = store.allocate_and_mount_segment(MiB)
        assert (mounted["ret"], mounted["allocated_size"], len(mounted["segment_ids"])) == (0, 16 * MiB, 1)
        assert store.put("key", b"value") == 0
        heir = stores()
        assert store.unmount_and_free_segment(mounted["segment_ids"], grace) == 0
        assert store.get("key") == kept
        assert store.unmount_and_free_segment(mounted["segment_ids"]) == -1
        heir.close()
    assert store.allocate_and_mount_segment(0) == {"ret": -1, "segment_ids": [], "allocated_size": 0}
    assert store.unmount_segment(["no id"]) == -1


def test_a_file_as_a_segment(stores, tmp_path):
    store, file = stores(segment=0), tmp_path / "memory"
    file.write_bytes(bytes(2 * MiB))
    for refused in (tmp_path / "none", MiB), ("", MiB), (file, 3 * MiB), (file, MiB, -1):
        assert store.mount_segment(*refused) == {"ret": -1, "segment_ids": []}
    mounted = store.mount_segment(str(file), MiB, offset=MiB)
    assert mounted["ret"] == store.put("key", b"value") == 0
    assert stores(segment=0).get("key") == b"value"
    assert file.read_bytes().find(b"value") >= MiB
    assert store.unmount_segment(mounted["segment_ids"]) == store.is_exist("key") == 0
