"""The engines' HTTP servers, with the docs' settings for the store, each asked as a user would ask."""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import time
import urllib.request
import uuid
from pathlib import Path
from typing import NamedTuple

import mooncake
from support import PATIENCE, fetch

SHIMS = Path(__file__).parent / "shims"
# Whole blocks for every engine, and more than the least that SGLang thinks worth loading.
PREFIX = 512
# The model's keys and values for one token: 30 layers, each with 3 heads of 64 numbers of 2 bytes.
TOKEN_BYTES = 2 * 30 * 3 * 64 * 2
# The network namespace is the test's own, so any port below the kernel's automatic range is free.
PORTS = itertools.count(20000)

ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # LMCache's instances must hash a chunk alike to find each other's keys.
    "PYTHONHASHSEED": "0",
    # The order of a sum, and so its rounding, would otherwise depend on the number of cores.
    "OMP_NUM_THREADS": "1",
    # Compiling would take longer than all the requests.
    "TORCH_COMPILE_DISABLE": "1",
    "PYTHONNOUSERSITE": "1",
}


def prompt(name, tail=6):
    """All prompts end alike, so their answers differ only through the prefix, which is the part that is loaded."""
    return random.Random(name).choices(range(1000, 30000), k=PREFIX) + list(range(100, 100 + tail))


class Reply(NamedTuple):
    # How many of the prompt's tokens the engine did not compute.
    cached: int
    # The likeliest tokens at each step, with their exact log-probabilities.
    answer: list


class Server:
    HEALTH, HTTP_FLAGS = "/health", "--"

    def __init__(self, installed, folder, arguments, environment):
        self.port, self.stopped = next(PORTS), False
        self.log = folder / "server.log"
        # The engines' Python is shared between checkouts, so this checkout's package is lent to it, not installed.
        (folder / "mooncake").symlink_to(Path(mooncake.__file__).parent)
        environment = {
            "PATH": f"{installed.python.parent}:{os.environ['PATH']}",
            "PYTHONPATH": f"{folder}:{SHIMS}",
            # What the engines cache or configure stays out of the user's home.
            "HOME": str(folder),
            **ENVIRONMENT,
            **environment,
        }
        command = [
            installed.python,
            *arguments,
            f"{self.HTTP_FLAGS}host=127.0.0.1",
            f"{self.HTTP_FLAGS}port={self.port}",
        ]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def ready(self):
        # Importing an engine takes minutes on a busy machine.
        deadline = time.monotonic() + 5 * PATIENCE
        while True:
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()[-5000:]
            with contextlib.suppress(OSError):
                fetch(self.port, self.HEALTH)
                return self
            time.sleep(0.2)

    def stop(self):
        """Ends the server and the processes that it started."""
        if self.stopped:
            return
        self.stopped = True
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def post(self, path, **body):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as reply:
            return reply.read()


class Vllm(Server):
    def __init__(self, installed, folder, transfer, environment=(), flags=()):
        arguments = [
            SHIMS / "serve_vllm.py",
            f"--model={installed.model}",
            f"--kv-transfer-config={json.dumps(transfer)}",
            "--dtype=bfloat16",
            "--enforce-eager",
            "--max-model-len=1024",
            "--max-num-batched-tokens=1024",
            "--max-num-seqs=4",
            "--kv-cache-memory-bytes=200000000",
            "--gpu-memory-utilization=0.05",
            "--enable-prompt-tokens-details",
            "--return-tokens-as-token-ids",
            *flags,
        ]
        environment = {
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            # The model runs in the scheduler's process, which saves starting a third.
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
            "VLLM_CACHE_ROOT": str(installed.scratch),
            **dict(environment),
        }
        super().__init__(installed, folder, arguments, environment)

    def ask(self, tokens, **options):
        options = {"max_tokens": 4, "ignore_eos": True, "temperature": 0, "logprobs": 5, **options}
        reply = json.loads(self.post("/v1/completions", prompt=tokens, **options))
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        return Reply(cached, reply["choices"][0]["logprobs"]["top_logprobs"])


class VllmWithStore(Vllm):
    def __init__(self, installed, folder, pool, segment_dir=None):
        """With a folder for it, the engine has a segment of its own."""
        settings = {
            "master_server_address": pool.address,
            "protocol": "tcp",
            "mode": "standalone-store",
            "global_segment_size": 0,
            "local_buffer_size": "16MB",
        }
        environment = {"MOONCAKE_CONFIG_PATH": "mooncake.json"}
        if segment_dir:
            del settings["mode"]
            settings["global_segment_size"], environment["MC_STORE_SEGMENT_DIR"] = "256MB", segment_dir
        (folder / "mooncake.json").write_text(json.dumps(settings))
        transfer = {
            "kv_connector": "MooncakeStoreConnector",
            "kv_role": "kv_both",
            "kv_load_failure_policy": "recompute",
            # The "port" names a socket file, which instances on one host must not share.
            "kv_connector_extra_config": {"lookup_async": True, "lookup_rpc_port": uuid.uuid4().int % 10**9},
        }
        super().__init__(installed, folder, transfer, environment)


class VllmWithLmcache(Vllm):
    def __init__(self, installed, folder, pool):
        settings = {
            "remote_url": f"mooncakestore://{pool.address.split(',')[0]}/",
            # By default LMCache gives up on a slow lookup and computes, so a busy machine would change the counts.
            "lookup_timeout_ms": PATIENCE * 1000,
            "max_local_cpu_size": 0.2,
            "extra_config": {
                "master_server_address": pool.address,
                "local_hostname": "127.0.0.1",
                "metadata_server": "P2PHANDSHAKE",
                "protocol": "tcp",
                "global_segment_size": 0,
                "local_buffer_size": 16 << 20,
                "save_chunk_meta": False,
            },
        }
        (folder / "lmcache.yaml").write_text(json.dumps(settings))
        transfer = {
            "kv_connector": "LMCacheConnectorV1Dynamic",
            "kv_connector_module_path": "lmcache_on_cpu",
            "kv_role": "kv_both",
            "kv_load_failure_policy": "recompute",
        }
        environment = {"LMCACHE_CONFIG_FILE": "lmcache.yaml", "LMCACHE_TRACK_USAGE": "false"}
        super().__init__(installed, folder, transfer, environment)


class LmcacheServer(Server):
    """LMCache's multiprocess server, with the store as its second tier."""

    HEALTH, HTTP_FLAGS = "/healthcheck", "--http-"

    def __init__(self, installed, folder, pool):
        self.request_port = next(PORTS)
        adapter = {
            "type": "native_plugin",
            "module_path": "mooncake.lmcache",
            "class_name": "Connector",
            "adapter_params": {"master_server_address": pool.address, "local_hostname": "127.0.0.1"},
        }
        arguments = [
            installed.python.with_name("lmcache"),
            "server",
            "--host=127.0.0.1",
            f"--port={self.request_port}",
            "--disable-observability",
            "--l1-size-gb=0.25",
            "--no-l1-use-lazy",
            "--eviction-policy=LRU",
            "--supported-transfer-mode=engine_driven",
            f"--l2-adapter={json.dumps(adapter)}",
        ]
        super().__init__(installed, folder, arguments, {"LMCACHE_TRACK_USAGE": "false"})


class VllmWithLmcacheServer(Vllm):
    """Each instance has a server of its own, so that the two share nothing but the store."""

    def __init__(self, installed, folder, pool):
        (folder / "lmcache").mkdir()
        self.beside = LmcacheServer(installed, folder / "lmcache", pool)
        transfer = {
            "kv_connector": "LMCacheMPConnector",
            "kv_connector_module_path": "lmcache.integration.vllm.lmcache_mp_connector",
            "kv_role": "kv_both",
            "kv_load_failure_policy": "recompute",
            "kv_connector_extra_config": {
                "lmcache.mp.host": "tcp://127.0.0.1",
                "lmcache.mp.port": self.beside.request_port,
            },
        }
        with contextlib.ExitStack() as failing:
            failing.enter_context(self.beside).ready()
            super().__init__(installed, folder, transfer, {"LMCACHE_TRACK_USAGE": "false"})
            failing.pop_all()

    def stop(self):
        with self.beside:
            super().stop()


class Sglang(Server):
    def __init__(self, installed, folder, pool):
        arguments = [
            SHIMS / "serve_sglang.py",
            f"--model-path={installed.model}",
            "--enable-hierarchical-cache",
            "--hicache-storage-backend=mooncake",
            # By default SGLang gives up on a slow load and computes, so a busy machine would change the counts.
            "--hicache-storage-prefetch-policy=wait_complete",
            "--hicache-io-backend=direct",
            "--hicache-mem-layout=page_first_direct",
            "--device=cpu",
            "--attention-backend=torch_native",
            "--page-size=64",
            "--context-length=1024",
            "--max-total-tokens=4096",
            "--skip-server-warmup",
            "--skip-tokenizer-init",
        ]
        environment = {
            "SGLANG_USE_CPU_ENGINE": "1",
            "MOONCAKE_MASTER": pool.address,
            "MOONCAKE_LOCAL_HOSTNAME": "127.0.0.1",
            "MOONCAKE_PROTOCOL": "tcp",
            "MOONCAKE_GLOBAL_SEGMENT_SIZE": "0",
        }
        super().__init__(installed, folder, arguments, environment)

    def ask(self, tokens):
        sampling = {"max_new_tokens": 4, "ignore_eos": True, "temperature": 0}
        reply = self.post(
            "/generate", input_ids=tokens, sampling_params=sampling, return_logprob=True, top_logprobs_num=5
        )
        facts = json.loads(reply)["meta_info"]
        return Reply(facts["cached_tokens"], facts["output_top_logprobs"])


class VllmHalf(Vllm):
    """The prefill or the decode half of a pair, which passes a prompt's blocks through the transfer engine."""

    def __init__(self, installed, folder, role, flags=()):
        self.bootstrap_port = next(PORTS)
        transfer = {
            "kv_connector": "MooncakeConnector",
            "kv_role": role,
            "engine_id": role,
            "kv_connector_extra_config": {"mooncake_protocol": "tcp"},
        }
        super().__init__(installed, folder, transfer, {"VLLM_MOONCAKE_BOOTSTRAP_PORT": str(self.bootstrap_port)}, flags)

    def ask_through(self, prefill, tokens):
        """Does what a router does: has one half compute the prompt, and tells the other where to fetch it."""
        transfer = {"transfer_id": uuid.uuid4().hex}
        prefill.ask(tokens, max_tokens=1, kv_transfer_params={**transfer, "do_remote_decode": True})
        source = {
            "remote_engine_id": "kv_producer",
            "remote_bootstrap_addr": f"http://127.0.0.1:{prefill.bootstrap_port}",
        }
        return self.ask(tokens, kv_transfer_params={**transfer, **source, "do_remote_prefill": True})
