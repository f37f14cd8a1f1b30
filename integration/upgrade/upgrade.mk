# Runs today's build beside the last release, and compares their interfaces. See docs/upgrading.md.

RELEASE := a1adb1f
# Built releases are kept here. Checkouts may share the folder.
RELEASES := $(BUILD)/releases
APIDIFF  := v0.0.0-20261121134650-e1094eeca1b5

RELEASED := $(abspath $(RELEASES))/$(RELEASE)
UPGRADE  := $(abspath $(BUILD))/upgrade
DIFFER   := $(TOOLS)/apidiff-$(APIDIFF)/apidiff

.PHONY: test-upgrade

# The folder in which Go runs decides whose client the load is built with.
# GOFLAGS lets apidiff use the packages that are compiled already.
test-upgrade: $(RELEASED)/.ready $(DIFFER) build
	cd $(RELEASED) && $(GO_BUILD) -o $(UPGRADE)/load-released $(CURDIR)/integration/upgrade/load/*.go
	$(GO_BUILD) -o $(UPGRADE)/load-today ./integration/upgrade/load
	$(GO_BUILD) -tags '$(TAGS) future_format' -o $(UPGRADE)/next/bin/ ./cmd/mooncake_master
	GOFLAGS="$$GOFLAGS $(SHARED) '-tags=$(TAGS)'" $(GO) test -count=1 -vet=off -parallel 2 -tags '$(TAGS) upgrade' ./integration/upgrade \
		-released $(RELEASED) -build $(abspath $(BUILD)) -apidiff $(DIFFER) -python $(PYTHON) $(ARGS)

# It is built aside and then renamed, so that no checkout ever sees half of it. If the
# rename fails, another checkout was first.
$(RELEASED)/.ready:
	@git cat-file -e '$(RELEASE)^{commit}' 2>/dev/null || { echo "The release $(RELEASE) is not in this checkout's history." \
		"In a shallow clone, run: git fetch --unshallow" >&2; exit 1; }
	mkdir -p $(RELEASES)
	aside=$$(mktemp -d $(RELEASED).XXXXXX) && trap 'rm -rf $$aside' EXIT && \
	git archive $(RELEASE) | tar -x -C $$aside && \
	$(MAKE) -C $$aside build BUILD=build GO_BUILD="$(GO_BUILD)" && \
	touch $$aside/.ready && { mv -T $$aside $(RELEASED) || test -e $@; }

$(DIFFER):
	GOBIN=$(@D) $(GO) install $(SHARED) golang.org/x/exp/cmd/apidiff@$(APIDIFF)
