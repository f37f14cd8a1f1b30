# Checks against other projects' released code. They download it, so `make test` leaves them out.

.PHONY: test-engines test-connectors test-serving test-differential test-differential-tensors example-kv-cache

# Where the large environments go. Several checkouts may share one folder.
ENVS := $(BUILD)

# A fresh checkout's files look newer than what another installed, so a folder is named after what it is to hold.
digest = $(shell { echo $(2); cat $(1); } | sha256sum | cut -c-12)
ABI   := $(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)' 2>/dev/null)

# Packages are kept beside the venv rather than in it, so that both wheels' venvs share one torch.
TORCH_LIST   := python/tests/requirements-torch.txt
TORCH        := $(abspath $(ENVS))/torch-$(call digest,$(TORCH_LIST),$(ABI))
ENGINES_LIST := python/tests/engines/requirements.txt
ENGINES      := $(abspath $(ENVS))/engines-$(call digest,$(ENGINES_LIST),$(ABI))
PEER_VENV    := $(BUILD)/peer-$(lastword $(subst ==, ,$(CUDA_PEER)))

MODEL         := HuggingFaceTB/SmolLM2-135M-Instruct
SERVING_LISTS := $(addprefix python/tests/serving/,environment.yml requirements.txt requirements-vllm.txt)
SERVING       := $(abspath $(ENVS))/serving-$(call digest,$(SERVING_LISTS),$(MODEL))

ISOLATED_PYTEST := $(VENV)/bin/python python/tests/isolated.py $(VENV)/bin/python -m pytest

# The whole engines are installed first, so that a missing micromamba is reported at once.
test-engines: $(SERVING)/.ready test-connectors test-serving

# The engines' own connector classes, with random bytes for a model's output.
test-connectors: wheel-in-venv $(TORCH)/.ready $(ENGINES)/.ready
	PYTHONPATH=$(ENGINES):$(TORCH) HF_HUB_OFFLINE=1 GLOO_SOCKET_IFNAME=lo LMCACHE_TRACK_USAGE=false DO_NOT_TRACK=1 \
		VLLM_TARGET_DEVICE=cpu VLLM_HOST_IP=127.0.0.1 VLLM_NO_USAGE_STATS=1 VLLM_CACHE_ROOT=$(ENGINES)/.cache \
		$(ISOLATED_PYTEST) python/tests/engines/test_*.py $(ARGS)

# The engines whole, on the CPU with a small real model.
test-serving: $(SERVING)/.ready wheel-in-venv
	$(ISOLATED_PYTEST) python/tests/serving/test_*.py --installed=$(SERVING) $(ARGS)

# Ours beside Mooncake's wheel. ARGS may give --seeds and --first-seed.
DIFFERENTIAL := LD_LIBRARY_PATH=$(abspath $(PEER_VENV))/cuda $(VENV)/bin/python -m pytest python/tests/differential/test_*.py --peer=$(PEER_VENV)
test-differential: wheel-in-venv $(PEER_VENV)/.ready
	$(DIFFERENTIAL) -k 'not tensor' $(ARGS)

test-differential-tensors: wheel-in-venv $(PEER_VENV)/.ready $(TORCH)/.ready
	PYTHONPATH=$(TORCH) $(DIFFERENTIAL) -k tensor $(ARGS)

# Downloads a model of 270 MB. ARGS may give --model and --master.
example-kv-cache: wheel-in-venv $(TORCH)/.ready
	PYTHONPATH=$(TORCH) $(VENV)/bin/python examples/python/share_kv_cache.py $(ARGS)

$(TORCH)/.ready: | $(VENV)/.ready
	rm -rf $(TORCH)
	$(VENV)/bin/python $(PIP) install --no-compile --target $(TORCH) -r $(TORCH_LIST)
	touch $@

$(ENGINES)/.ready: | $(VENV)/.ready
	rm -rf $(ENGINES)
	$(VENV)/bin/python $(PIP) install --no-compile --no-deps --target $(ENGINES) -r $(ENGINES_LIST)
	touch $@

$(SERVING)/.ready:
	@command -v micromamba >/dev/null || { echo "micromamba is not on the PATH. Install it: the engines need" \
		"conda-forge's build of torch for the CPU. \`make test-connectors\` works without it." >&2; exit 1; }
	rm -rf $(SERVING)
	micromamba create -q -y -p $(SERVING) --override-channels -c conda-forge -f python/tests/serving/environment.yml
	$(SERVING)/bin/python -s $(PIP) install --no-deps -r python/tests/serving/requirements.txt
	$(SERVING)/bin/python -s $(PIP) install --no-deps -r python/tests/serving/requirements-vllm.txt
	HF_HUB_DISABLE_TELEMETRY=1 $(SERVING)/bin/hf download --quiet $(MODEL) --local-dir $(SERVING)/model \
		--include '*.json' --include model.safetensors
	touch $@

# This release is built only for CUDA. It gets the real runtime, and a driver whose every call says that there is no device.
$(PEER_VENV)/.ready:
	$(PYTHON) -m venv --clear $(PEER_VENV)
	$(PEER_VENV)/bin/python $(PIP) install $(CUDA_PEER) 'nvidia-cuda-runtime==13.*'
	mkdir $(PEER_VENV)/cuda
	cp $(PEER_VENV)/lib/python*/site-packages/nvidia/cu13/lib/libcudart.so.13 $(PEER_VENV)/cuda
	(cd $(PEER_VENV)/lib/python*/site-packages/mooncake && nm -Du mooncake_master mooncake_client *.so) | \
		sed -n 's/.* \(cu[A-Z]\w*\)$$/int \1(void) { return 100; }/p' | sort -u | $(CC) -shared -fPIC -xc - -o $(PEER_VENV)/cuda/libcuda.so.1
	touch $@
