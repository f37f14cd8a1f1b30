"""vLLM's scheduler and both halves of its MooncakeStoreConnector, with random bytes for a model's output."""

import json
import time
import uuid
from unittest.mock import Mock

import pytest
import torch
from vllm import SamplingParams
from vllm.config import KVTransferConfig, set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel, model_parallel_is_initialized
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import transfer_engine_registry as registry
from vllm.engine.arg_utils import EngineArgs
from vllm.platforms.cpu import CpuPlatform
from vllm.utils.hashing import sha256
from vllm.v1.attention.backends.utils import resolve_kv_cache_layout
from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayerConfig, ManagerConfig
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.utils import allocate_kv_cache

from mooncake.engine import TransferEngine
from support import PATIENCE, MiB

BLOCK, LAYERS, HEADS, HEAD_SIZE = 32, 4, 2, 64
PROMPT = list(range(8 * BLOCK + 5))
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "hidden_size": HEADS * HEAD_SIZE,
    "max_position_embeddings": 1024,
}


class Instance:
    """What vLLM's engine core and model runner do around a connector."""

    def __init__(self, model, extra_config, scramble):
        self.scramble = scramble
        transfer = KVTransferConfig(
            kv_connector="MooncakeStoreConnector",
            kv_role="kv_both",
            kv_connector_extra_config={"lookup_rpc_port": uuid.uuid4().int % 10**9, **extra_config},
        )
        config = EngineArgs(
            model=str(model),
            skip_tokenizer_init=True,
            dtype="bfloat16",
            block_size=BLOCK,
            enforce_eager=True,
            async_scheduling=False,
            kv_transfer_config=transfer,
        ).create_engine_config()
        spec = AttentionSpec(block_size=BLOCK, num_kv_heads=HEADS, head_size=HEAD_SIZE, dtype=torch.bfloat16)
        layer = KVCacheLayerConfig(ManagerConfig(FullAttentionManager, FullAttentionManager.Params()), spec)
        layers = [{f"model.layers.{index}.self_attn.attn": layer for index in range(LAYERS)}]
        with set_current_vllm_config(config):
            if not model_parallel_is_initialized():
                init_distributed_environment(1, 0, f"file://{model}/rendezvous", 0, "gloo")
                initialize_model_parallel()
            layout = resolve_kv_cache_layout(config, [["LBHNC"]], layers[0].values())
            groups = planning.get_global_kv_cache_groups(config, layers)
            _, [cache_config] = planning.plan_kv_cache(config, layers, [4 * MiB], groups)
            config.cache_config.num_gpu_blocks = cache_config.num_blocks
            self.caches = allocate_kv_cache(cache_config, torch.device("cpu"), layout)
            self.worker = KVConnectorFactory.create_connector(config, KVConnectorRole.WORKER, cache_config)
            self.worker.register_kv_caches(self.caches)
            self.scheduler = Scheduler(config, cache_config, StructuredOutputManager(config), BLOCK)
        init_none_hash(sha256)

    def serve(self, prompt):
        """Gives how many tokens were not computed, and the prompt's whole blocks in each layer."""
        hasher = get_request_block_hasher(BLOCK, sha256)
        request = Request(uuid.uuid4().hex, prompt, SamplingParams(max_tokens=1), None, block_hasher=hasher)
        self.scheduler.add_request(request)
        deadline = time.monotonic() + PATIENCE
        while self.scheduler.has_requests() or self.scheduler.connector.has_pending_push_work():
            assert time.monotonic() < deadline
            step = self.scheduler.schedule()
            for new in step.scheduled_new_reqs:
                skipped, [blocks] = new.num_computed_tokens, new.block_ids
                for cache in self.caches.values():
                    for block in blocks[skipped // BLOCK :]:
                        self.scramble(cache[block])
                whole = blocks[: len(prompt) // BLOCK]
                contents = torch.stack([cache[whole] for cache in self.caches.values()]).view(torch.uint8)
            ids = list(step.num_scheduled_tokens)
            output = ModelRunnerOutput(
                ids, sampled_token_ids=[[1] for _ in ids], kv_connector_output=self._transfer(step)
            )
            self.scheduler.update_from_output(step, output)
        return skipped, contents

    def _transfer(self, step):
        self.worker.bind_connector_metadata(step.kv_connector_metadata)
        self.worker.start_load_kv(None)
        self.worker.wait_for_save()
        results = self.worker.get_transfer_results(step.finished_req_ids)
        assert not results.failed_recving and not self.worker.get_block_ids_with_load_errors()
        meta = self.worker.build_connector_worker_meta()
        self.worker.clear_connector_metadata()
        return KVConnectorOutput(finished_recving=results.finished_recving, kv_connector_worker_meta=meta)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "config.json").write_text(json.dumps(MODEL))
    return folder


@pytest.fixture
def instances(master, model, scramble, tmp_path, monkeypatch):
    # No model runs: a save has no forward pass to wait for, and the CPU kernels that the wheel lacks are not needed.
    monkeypatch.setattr(torch.cuda, "Event", Mock)
    monkeypatch.setattr(CpuPlatform, "check_and_update_config", Mock())
    monkeypatch.setenv("MOONCAKE_CONFIG_PATH", str(tmp_path / "mooncake.json"))
    made = []

    def make(extra_config=(), **settings):
        settings = {"master_server_address": master.address, "local_buffer_size": "16MB", **settings}
        if "global_segment_size" not in settings:
            settings |= {"mode": "standalone-store", "global_segment_size": 0}
        (tmp_path / "mooncake.json").write_text(json.dumps(settings))
        made.append(Instance(model, dict(extra_config), scramble))
        return made[-1]

    yield make
    for instance in made:
        instance.scheduler.shutdown()
        instance.worker.shutdown()


def check_that_a_prefix_is_shared(first, second):
    skipped, computed = first.serve(PROMPT)
    assert skipped == 0
    skipped, loaded = second.serve(PROMPT[: 5 * BLOCK] + [7] * 2 * BLOCK)
    assert skipped == 5 * BLOCK
    assert torch.equal(loaded[:, :5], computed[:, :5])
    skipped, loaded = second.serve(PROMPT)
    assert skipped == 8 * BLOCK
    assert torch.equal(loaded, computed)


def test_embedded(instances):
    check_that_a_prefix_is_shared(instances(global_segment_size="32MB"), instances(global_segment_size="32MB"))


def test_standalone_store_with_groups_and_a_preferred_segment(instances, holder, monkeypatch):
    monkeypatch.setenv("VLLM_MOONCAKE_STORE_TIER_LOG", "1")
    extra = {"enable_group_semantics": True, "preferred_segment": holder.get_hostname()}
    check_that_a_prefix_is_shared(instances(extra), instances(extra))


def test_selective_lease(instances, holder, monkeypatch):
    monkeypatch.setenv("VLLM_MOONCAKE_STORE_SELECTIVE_LEASE", "1")
    check_that_a_prefix_is_shared(instances(), instances())


def test_tenants_are_separate(instances, holder):
    instances(tenant_id="one").serve(PROMPT)
    assert instances(tenant_id="two").serve(PROMPT)[0] == 0
    assert instances(tenant_id="one").serve(PROMPT)[0] == 8 * BLOCK


def test_reset_empties_the_store(instances, holder):
    first = instances()
    first.serve(PROMPT)
    assert first.scheduler.connector.reset_cache()
    assert instances().serve(PROMPT)[0] == 0


def test_sleep_and_wake(instances, holder):
    first, second = instances(), instances()
    second.worker.unregister_kv_caches()
    second.worker.restore_kv_caches()
    check_that_a_prefix_is_shared(first, second)


def test_the_store_borrows_the_transfer_engine(instances):
    engine = TransferEngine()
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "") == 0
    port = engine.get_rpc_port()
    registry.register_shared_transfer_engine(engine=engine, hostname="127.0.0.1", rpc_port=port, protocol="rdma")
    first = instances({"reuse_pd_transfer_engine": True}, global_segment_size="32MB")
    registry.clear_shared_transfer_engine(engine)
    memory = next(iter(first.caches.values())).untyped_storage()
    assert engine.batch_register_memory([memory.data_ptr()], [memory.nbytes()]) == 0
    check_that_a_prefix_is_shared(first, instances())
    first.worker.shutdown()
    assert engine.batch_unregister_memory([memory.data_ptr()]) == 0
