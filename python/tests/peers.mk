# Checks against other projects' released code. They download it, so `make test` leaves them out.

.PHONY: test-engines test-differential test-differential-tensors example-kv-cache

# Packages are kept beside the venv rather than in it, so that both wheels' venvs share one torch.
TORCH     := $(abspath $(BUILD))/torch
ENGINES   := $(abspath $(BUILD))/engines
PEER_VENV := $(BUILD)/peer-$(lastword $(subst ==, ,$(PEER)))

# The engines' own connector classes, on the CPU and on loopback alone.
test-engines: wheel-in-venv $(TORCH)/.ready $(ENGINES)/.ready
	PYTHONPATH=$(ENGINES):$(TORCH) HF_HUB_OFFLINE=1 GLOO_SOCKET_IFNAME=lo LMCACHE_TRACK_USAGE=false \
		VLLM_TARGET_DEVICE=cpu VLLM_HOST_IP=127.0.0.1 VLLM_NO_USAGE_STATS=1 VLLM_CACHE_ROOT=$(ENGINES)/.cache \
		$(VENV)/bin/python -m pytest python/tests/engines/test_*.py $(ARGS)

# Ours beside Mooncake's wheel. ARGS may give --seeds and --first-seed.
DIFFERENTIAL := $(VENV)/bin/python -m pytest python/tests/differential/test_*.py --peer=$(PEER_VENV)
test-differential: wheel-in-venv $(PEER_VENV)/.ready
	$(DIFFERENTIAL) -k 'not tensor' $(ARGS)

test-differential-tensors: wheel-in-venv $(PEER_VENV)/.ready $(TORCH)/.ready
	PYTHONPATH=$(TORCH) $(DIFFERENTIAL) -k tensor $(ARGS)

# Downloads a model of 270 MB. ARGS may give --model and --master.
example-kv-cache: wheel-in-venv $(TORCH)/.ready
	PYTHONPATH=$(TORCH) $(VENV)/bin/python examples/python/share_kv_cache.py $(ARGS)

$(TORCH)/.ready: python/tests/requirements-torch.txt | $(VENV)/.ready
	rm -rf $(TORCH)
	$(VENV)/bin/python $(PIP) install --no-compile --target $(TORCH) -r $<
	touch $@

$(ENGINES)/.ready: python/tests/engines/requirements.txt | $(VENV)/.ready
	rm -rf $(ENGINES)
	$(VENV)/bin/python $(PIP) install --no-compile --no-deps --target $(ENGINES) -r $<
	touch $@

$(PEER_VENV)/.ready:
	$(PYTHON) -m venv --clear $(PEER_VENV)
	$(PEER_VENV)/bin/python $(PIP) install $(PEER)
	touch $@
