BUF := go tool -modfile=tools/go.mod buf

.PHONY: generate proto-check

generate: ## Regenerate the Go code of the contract
	$(BUF) generate

# proto/released.binpb is the contract as released. It is only ever added to:
# after a release, `make proto-release` moves the baseline up.
proto-check: ## Lint the contract, and fail if it broke or its Go code is stale
	$(BUF) lint
	$(BUF) breaking --against proto/released.binpb
	@out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && $(BUF) generate -o "$$out" && \
	  diff -r -x '*.proto' "$$out/proto/outrigger" proto/outrigger || \
	  { echo "generated Go is stale: run 'make generate'"; exit 1; }

.PHONY: proto-release
proto-release: proto-check
	$(BUF) build --exclude-source-info -o proto/released.binpb
