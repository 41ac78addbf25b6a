.PHONY: bench bin/bench

bench: build bin/bench ## Measure against controller-runtime; BENCH='--sections life --rounds 1' passes flags
	@OUTRIGGER_BIN='$(CURDIR)/bin' bin/bench $(BENCH)

bin/bench:
	cd e2e && go build -o ../bin/bench ./cmd/bench
