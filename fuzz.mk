# Fuzzes each decoder in turn; `make test` runs only the seeds. FUZZ picks targets by
# name. A failing input is saved under the package's testdata/fuzz: commit it with its fix.
# Shrinking is bounded, since by default it may take a minute for each new input.
FUZZ     := .
FUZZTIME := 5m

.PHONY: fuzz
fuzz:
	targets=$$(grep -ro --include='*_fuzz_test.go' --exclude-dir=$(BUILD) '^func Fuzz[A-Za-z]*' . | sed 's|/[^/]*:func |:|' | grep ':.*$(FUZZ)') && \
	for target in $$targets; do \
		$(GO) test -tags '$(TAGS)' -run '^$$' -fuzz "^$${target#*:}$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x $(ARGS) $${target%:*} || exit; \
	done
