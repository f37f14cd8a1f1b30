# Needs Go, gcc, make and Python. Each target sets up the rest under build/.

BUILD  := build
PYTHON := python3
GO     := go

GOLANGCI_LINT      := 2.12.2
PROTOC_GEN_GO      := v1.36.12
PROTOC_GEN_GO_GRPC := v1.6.2
GRPCIO_TOOLS       := 1.86.0
PEER               := mooncake-transfer-engine-non-cuda==0.3.13.post1

VENV   := $(BUILD)/venv
TOOLS  := $(abspath $(BUILD))/tools
LINTER := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT)/bin/golangci-lint
PIP    := -m pip --quiet --disable-pip-version-check

COMMANDS := $(filter-out ./cmd/internal ./cmd/libmooncake,$(wildcard ./cmd/*))

# The tag keeps Go's cache, which does not see system headers, from serving a build
# without RDMA once they are installed.
NO_VERBS := $(shell $(CC) -E -include infiniband/verbs.h - </dev/null >/dev/null 2>&1 || echo noverbs)
ifdef NO_VERBS
$(warning *** <infiniband/verbs.h> is missing: THIS BUILD WILL HAVE NO RDMA. Install libibverbs-dev or rdma-core-devel. ***)
endif
# Nothing is compressed, and this spares each kind of build the C code of zstd.
TAGS     := pebblegozstd $(NO_VERBS)
# Position-independent programs share their compiled packages with the library, and
# without paths so do checkouts.
SHARED   := -buildmode=pie -trimpath
GO_BUILD := $(GO) build $(SHARED) -buildvcs=false -ldflags='-s -w' -tags '$(TAGS)'

export CGO_ENABLED := 1

.PHONY: run build commands multicall library test test-go test-python test-tensors test-browser test-rdma test-gpu soak test-unsafe wheel-in-venv lint lint-go lint-python tools proto bench-peer clean
.DEFAULT_GOAL := build

# Starts a master and holders, and measures puts and gets between them. ARGS may give --masters=3.
run:
	$(GO_BUILD) -o $(BUILD)/bin/ ./cmd/mooncake_bench
	$(BUILD)/bin/mooncake_bench $(ARGS)

build: commands library

commands:
	$(GO_BUILD) -o $(BUILD)/bin/ $(COMMANDS)

# All the commands as one program, which keeps the wheel small.
multicall:
	$(GO_BUILD) -o $(BUILD)/lib/commands ./cmd/internal/multicall

# The header that Go writes describes internals; the interface is include/mooncake.h.
library:
	$(GO_BUILD) -buildmode=c-shared -o $(BUILD)/lib/libmooncake.so ./cmd/libmooncake
	rm -f $(BUILD)/lib/libmooncake.h

test: test-go test-simulation test-python

# Most tests wait on timers, so more run at once than there may be cores. The linter runs go vet.
test-go:
	GORACE=atexit_sleep_ms=0 $(GO) test -race -vet=off -p 3 -parallel 4 -tags '$(TAGS)' -timeout 20m ./...

# The tests run against the installed wheel, as users do.
test-python: wheel-in-venv
	$(VENV)/bin/python -m pytest $(ARGS)

# PyPI's torch brings gigabytes of CUDA libraries, so these have a venv and a target of their own.
TENSORS := $(BUILD)/tensors
test-tensors: $(TENSORS)/.ready
	$(TENSORS)/bin/python $(PIP) install --force-reinstall --no-build-isolation .
	$(TENSORS)/bin/python -m pytest python/tests/tensors $(ARGS)

$(TENSORS)/.ready: python/requirements-dev.txt python/requirements-tensors.txt
	$(PYTHON) -m venv --clear $(TENSORS)
	$(TENSORS)/bin/python $(PIP) install --no-compile $(addprefix -r ,$^)
	touch $@

# Needs chromium and chromedriver on the PATH. It leaves a picture of the status page.
test-browser:
	mkdir -p $(BUILD)
	$(GO) test -count=1 -tags '$(TAGS) browser' -run Browser ./integration/monitoring -screenshot $(abspath $(BUILD))/status.png $(ARGS)

wheel-in-venv: $(VENV)/.ready
	$(VENV)/bin/python $(PIP) install --force-reinstall --no-build-isolation .

# Everything is built here, since the guest is emulated. integration/rdma/vm says what it needs.
# The flag that is new each time keeps Go's cache from swallowing the compiler's warning.
GUEST := $(BUILD)/guest
test-rdma: wheel-in-venv
	$(GO) test -c $(SHARED) -vet=off -tags '$(TAGS) rdma' -o $(GUEST)/ ./engine ./integration/rdma ./integration/faults
	$(GO_BUILD) -tags '$(TAGS) noverbs' -gcflags=./internal/verbs=-D=/$$(date +%s%N) \
		-o $(GUEST)/mooncake_client_noverbs ./cmd/mooncake_client 2>$(GUEST)/noverbs.log
	grep -q 'WILL HAVE NO RDMA' $(GUEST)/noverbs.log
	$(GO_BUILD) -o $(GUEST)/ $(COMMANDS)
	integration/rdma/vm 'integration/rdma/in-guest $(GUEST) $(VENV)'

# The fault harness at length. ARGS may give -seed, -faults and -path (tcp, shm or both).
FAULTS := $(GO) test -count=1 -v -timeout 0 -run '^TestFaults$$' ./integration/faults
soak:
	$(FAULTS) -tags '$(TAGS)' -faults=1000 $(ARGS)

# Shows that the harness notices when a safety rule is off. It stops at its first bad round.
test-unsafe: test-unsafe_nofence test-unsafe_nowindow
test-unsafe_%:
	mkdir -p $(BUILD)
	! $(FAULTS) -tags '$(TAGS) unsafe_$*' -faults=400 $(ARGS) >$(BUILD)/unsafe_$*.log 2>&1
	grep -m1 'get .*: wrong bytes' $(BUILD)/unsafe_$*.log

# A GPU host needs no Go: copy this folder there and run benchmarks/gpu/run in it.
GPU := $(BUILD)/gpu
test-gpu: $(VENV)/.ready
	rm -rf $(GPU) && mkdir -p $(GPU)
	$(VENV)/bin/python $(PIP) wheel --no-build-isolation --no-deps -w $(GPU) .
	$(GO) test -c $(SHARED) -vet=off -ldflags='-s -w' -tags gpu -o $(GPU)/gpu.test ./internal/gpu
	$(GO) test -c $(SHARED) -vet=off -ldflags='-s -w' -tags gpu,nobatch -o $(GPU)/gpu-nobatch.test ./internal/gpu
	$(CC) -shared -fPIC -std=gnu11 -o $(GPU)/libamdhip64.so internal/gpu/hip/testdata/forward.c -ldl
	cp -r --parents benchmarks docs/gpu.md python/tests/gpu python/tests/tensors python/tests/conftest.py python/tests/support.py $(GPU)
	@echo "Copy $(GPU) to a GPU host, and run benchmarks/gpu/run in it."

include fuzz.mk
include integration/simulation/simulation.mk

# Downloads what the tests and the linters need.
tools: $(VENV)/.ready $(LINTER)
	$(GO) mod download

lint: lint-go lint-python

# What cgo generates names its source by the full path, even with -trimpath, and the linter opens that. So the
# flag keeps this checkout's packages apart from those that another has left in Go's cache.
lint-go: $(LINTER)
	GOFLAGS="$$GOFLAGS $(SHARED) -gcflags=./...=-D=/$$(pwd | cksum | tr -d ' ')" $< run
	CGO_ENABLED=0 $(GO) build ./rdma

lint-python: $(VENV)/.ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# grpcio-tools carries protoc.
PROTOC := $(TOOLS)/protoc-$(GRPCIO_TOOLS)
proto: $(PROTOC)/.ready
	GOBIN=$(PROTOC)/bin $(GO) install google.golang.org/protobuf/cmd/protoc-gen-go@$(PROTOC_GEN_GO)
	GOBIN=$(PROTOC)/bin $(GO) install google.golang.org/grpc/cmd/protoc-gen-go-grpc@$(PROTOC_GEN_GO_GRPC)
	PATH="$(PROTOC)/bin:$$PATH" $(PROTOC)/bin/python -m grpc_tools.protoc -Iinternal/wire \
		--go_out=internal/wire --go_opt=paths=source_relative \
		--go-grpc_out=internal/wire --go-grpc_opt=paths=source_relative internal/wire/*.proto

# The two wheels both install `mooncake`, so each has a venv. Pass flags in ARGS.
BENCH_SIDES := $(BUILD)/bench-ours $(BUILD)/bench-peer
.PHONY: bench-sides bench-fleet bench-ranks
bench-sides:
	$(PYTHON) -m venv $(BENCH_SIDES)
	$(BUILD)/bench-ours/bin/python $(PIP) install --force-reinstall .
	$(BUILD)/bench-peer/bin/python $(PIP) install $(PEER)

bench-peer: bench-sides
	$(PYTHON) benchmarks/peer/compare.py $(BENCH_SIDES) $(ARGS)

bench-fleet bench-ranks: bench-%: bench-sides
	$(PYTHON) benchmarks/peer/$*.py $(BENCH_SIDES) $(ARGS)

# Needs a GPU. Each side's venv gets a vLLM of its own. Mooncake's wheel expects to find PyTorch's libcudart.
FIRST_TOKEN := $(abspath $(BUILD))/first-token
VLLM        := vllm==0.26.0
CUDA_PEER   := mooncake-transfer-engine-cuda13==0.3.14
.PHONY: bench-first-token
bench-first-token:
	$(PYTHON) -m venv $(FIRST_TOKEN)/ours $(FIRST_TOKEN)/peer
	$(FIRST_TOKEN)/ours/bin/python $(PIP) install $(VLLM)
	$(FIRST_TOKEN)/ours/bin/python $(PIP) install --force-reinstall .
	$(FIRST_TOKEN)/peer/bin/python $(PIP) install $(VLLM) $(CUDA_PEER)
	LD_LIBRARY_PATH=$$(echo $(FIRST_TOKEN)/peer/lib/python*/site-packages/nvidia/cu13/lib)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH} \
		$(PYTHON) benchmarks/peer/first_token.py $(FIRST_TOKEN)/ours $(FIRST_TOKEN)/peer $(ARGS)

include python/tests/peers.mk
include integration/upgrade/upgrade.mk

clean:
	rm -rf $(BUILD) $(DIST)

$(VENV)/.ready: python/requirements-dev.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/python $(PIP) install -r $<
	touch $@

$(PROTOC)/.ready:
	$(PYTHON) -m venv --clear $(PROTOC)
	$(PROTOC)/bin/python $(PIP) install grpcio-tools==$(GRPCIO_TOOLS)
	touch $@

# Building it takes minutes.
$(TOOLS)/golangci-lint-%/bin/golangci-lint:
	if command -v micromamba >/dev/null; then micromamba create -q -y -p $(dir $(@D)) -c conda-forge golangci-lint=$*; \
	else GOBIN=$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*; fi

include deploy/dist.mk
