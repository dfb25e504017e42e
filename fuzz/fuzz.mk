# How long `make fuzz` gives each target of this directory.
FUZZTIME ?= 10m

FUZZ_TARGETS := fuzz-Parsers fuzz-Packets fuzz-Operations

.PHONY: $(FUZZ_TARGETS)
fuzz: $(FUZZ_TARGETS)
$(FUZZ_TARGETS): fuzz-%:
	$(GO) test ./fuzz -run '^$$' -fuzz '^Fuzz$*$$' -fuzztime $(FUZZTIME) -fuzzminimizetime 20x $(ARGS)
