# Whole clusters in virtual time; see docs/simulation.md.
SIMULATION := $(GO) test -count=1 -vet=off -timeout 0 -tags '$(TAGS) simulation'
RANDOM     := -v -run '^TestRandomFaults$$'
# With a small heap, most of the time would go to the collector.
simulate simulate-bugs test-simulation: export GOGC := 400

.PHONY: simulate simulate-bugs test-simulation

# The scenarios and a few fixed seeds, with the race detector.
test-simulation:
	GORACE=atexit_sleep_ms=0 $(SIMULATION) -race ./integration/simulation

# ARGS may give -seed, -faults, and -for with a time.
simulate:
	$(SIMULATION) $(SHARED) $(RANDOM) ./integration/simulation -seed=0 -faults=100000 $(ARGS)

# Each patch puts a bug into a copy of the tree, and the simulation must then print what its first line says.
BUGS := $(basename $(notdir $(wildcard integration/simulation/testdata/*.patch)))
simulate-bugs: $(BUGS:%=simulate-bug-%)
simulate-bug-%: integration/simulation/testdata/%.patch
	rm -rf $(BUILD)/bug && mkdir -p $(BUILD)/bug
	git ls-files -z | xargs -0 cp -P --parents -t $(BUILD)/bug
	patch -s -p1 -d $(BUILD)/bug <$<
	! (cd $(BUILD)/bug && $(SIMULATION) $(SHARED) $(RANDOM) ./integration/simulation -faults=20000 $(ARGS)) >$(BUILD)/$*.log 2>&1
	grep -m1 "_test.go.*$$(sed -n 's/^Expect: //p' $<)" $(BUILD)/$*.log
	grep -A1 -E 'seeds from|faults, [0-9]+ calls' $(BUILD)/$*.log | grep -E 'seeds from|faults, '
