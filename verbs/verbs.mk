# RoCE, through rdma-core. VERBS=0 builds the commands and the provider without it.

VERBS          ?= 1
VERBS_PACKAGES := gcc libc6-dev libibverbs-dev librdmacm-dev ibverbs-providers

.PHONY: verbs-packages bench-roce

ifeq ($(VERBS),1)
BUILD_TAGS    += verbs
TEST_TAGS     += verbs
TEST_PACKAGES += $(VERBS_PACKAGES) ibverbs-utils rdmacm-utils perftest qemu-system-x86 kmod cpio
commands build/lib/libuet-core.so: | verbs-packages
endif

verbs-packages:
	@scripts/need-packages $(VERBS_PACKAGES) || { echo "Or leave RoCE out with: make VERBS=0" >&2; exit 1; }

# uetperf beside ib_write_bw, in a guest with Soft-RoCE.
bench-roce: test-packages
	$(GO) test -tags verbs -run '^$$' -bench . -benchtime 1x -timeout 30m ./interop/roce
