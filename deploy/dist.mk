# `make dist` builds a wheel and an archive for each of ARCHES into dist/, and runs them.
# docs/deployment.md says what another architecture than the host's needs.

ARCHES  := x86_64 aarch64
DIST    := dist
VERSION := $(shell sed -n 's/^const Version = "\(.*\)"/\1/p' internal/sys/version.go)

.PHONY: dist licences test-deploy

# The Helm chart against an API server, and the dashboard and the alerts against Prometheus. It needs micromamba.
DEPLOY_TOOLS := kubernetes-helm=4.2.0 kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 prometheus=2.34.0
test-deploy: $(TOOLS)/deploy/.ready
	PATH="$(<D)/bin:$$PATH" $(GO) test -count=1 -tags '$(TAGS) deploy' -run 'Chart|Prometheus' ./integration ./integration/monitoring

$(TOOLS)/deploy/.ready:
	micromamba create -q -y -p $(@D) --override-channels -c conda-forge $(DEPLOY_TOOLS)
	touch $@

# What must go with the binaries: this project's licence, and those of all that they link.
licences:
	mkdir -p $(BUILD)
	cp LICENSE $(BUILD)/
	$(GO) run $(SHARED) -buildvcs=false ./deploy/notices $(BUILD)/THIRD_PARTY_NOTICES -buildvcs=false -tags '$(TAGS)' ./cmd/...

dist: $(addprefix dist-,$(ARCHES))
	cd $(DIST) && sha256sum mooncake?go-$(VERSION)-* >SHA256SUMS

# Compilers that link against glibc 2.28, whatever the host has. They would also write their own folder into each program.
CROSS := $(TOOLS)/glibc-2.28
$(CROSS)/.ready:
	micromamba create -q -y -p $(@D) --override-channels -c conda-forge auditwheel=6.6.0 \
		gcc_impl_linux-64=14 gcc_impl_linux-aarch64=14 sysroot_linux-64=2.28 sysroot_linux-aarch64=2.28
	sed -i 's/-rpath [^ }]*//' $(@D)/lib/gcc/*/*/specs
	touch $@

dist-%: EMULATOR = $(if $(filter-out $(shell uname -m),$*),qemu-$*)
# Only libibverbs' headers come from the host. They suit every architecture.
dist-%: DIST_CC  = $(CROSS)/bin/$*-conda-linux-gnu-gcc -idirafter /usr/include
dist-%: ARCHIVE  = mooncake-go-$(VERSION)-linux-$*
dist-%: WHEEL    = $(DIST)/mooncake_go-$(VERSION)-py3-none-manylinux_2_28_$*.whl
# The wheel's build runs a Go program, which may then be foreign too. As PIE, the commands
# share their compiled packages with the library, which halves a cold build.
dist-%: TARGET   = GOARCH=$(subst x86_64,amd64,$(subst aarch64,arm64,$*)) _PYTHON_HOST_PLATFORM=manylinux_2_28_$* CC='$(DIST_CC)' \
	$(if $(EMULATOR),QEMU_LD_PREFIX=$(CROSS)/$*-conda-linux-gnu/sysroot GOFLAGS="$$GOFLAGS $(SHARED) -exec=$(EMULATOR)")
dist-%: $(VENV)/.ready $(CROSS)/.ready
	@for tool in $(EMULATOR); do command -v $$tool >/dev/null || { \
		echo "$$tool is missing; install qemu-user, or leave $* out of ARCHES" >&2; exit 1; }; done
	@$(DIST_CC) -E -include infiniband/verbs.h - </dev/null >/dev/null || { \
		echo "a release must have RDMA; install libibverbs-dev or rdma-core-devel" >&2; exit 1; }
	rm -rf $(BUILD)/$(ARCHIVE) && mkdir -p $(DIST)
	$(TARGET) $(MAKE) build licences BUILD=$(BUILD)/$(ARCHIVE)
	cp -rL include docs README.md $(BUILD)/$(ARCHIVE)
	cp -r --parents deploy/systemd deploy/helm deploy/monitoring $(BUILD)/$(ARCHIVE)
	tar -C $(BUILD) --sort=name --owner=0 --group=0 --numeric-owner -czf $(DIST)/$(ARCHIVE).tar.gz $(ARCHIVE)
	$(TARGET) $(VENV)/bin/python -m hatchling build --target wheel --directory $(DIST)
	$(TARGET) $(VENV)/bin/python deploy/try_release.py --version=$(VERSION) --cc='$(DIST_CC)' --emulator=$(EMULATOR) \
		--auditwheel=$(CROSS)/bin/auditwheel $(DIST)/$(ARCHIVE).tar.gz $(WHEEL)
