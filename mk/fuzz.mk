# `make test` runs each fuzzer on its seeds alone, and 1,000 generated histories.
FUZZTIME ?= 1m
# The test makes ten rounds of this many histories.
CHECKS ?= 5000

.PHONY: fuzz
fuzz: ## Try 10*CHECKS generated histories, then each fuzzer for FUZZTIME; SEED=n repeats a history
	go test ./shim/internal/plan -count=1 -timeout 0 -run InAnyHistory -rapid.checks=$(CHECKS) $(if $(SEED),-rapid.seed=$(SEED))
	@set -e; grep -rE '^func Fuzz' --include='*_test.go' handlers internal server shim | \
	  sed -E 's|/[^/]*:func ([A-Za-z0-9_]+).*| \1|' | while read -r package fuzzer; do \
	    echo "$$package: $$fuzzer"; go test "./$$package" -run '^$$' -fuzz "^$$fuzzer\$$" -fuzztime $(FUZZTIME); \
	  done
