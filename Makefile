export CGO_ENABLED := 0
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin
# The linter's cache names files by their full path, so two checkouts must not share one.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

# The compiler is faster when it collects its garbage less often.
GO := GOGC=400 go

# PACKAGES and TESTFLAGS narrow a test run: make test PACKAGES=./core/... TESTFLAGS='-run Lease'
PACKAGES ?= ./...

.PHONY: build helpers dist test test-slow demo demo-shell simulate fuzz soak bench scale lint proto-baseline generate clean

build:
	$(GO) build -tags urfave_cli_no_docs -ldflags '-s -w $(LDFLAGS)' -o bin/ ./cmd/...
	@chown "$$(id -u)" bin bin/* && chmod go-w bin bin/* # the agent refuses drivers that others can replace

helpers:
	@scripts/tool.sh consul version >/dev/null
	$(GO) build -ldflags '-s -w' -o .tools/bin/ ./testing/cmd/...

dist:
	GOFLAGS=-trimpath scripts/dist.sh dist amd64 arm64
	GOFLAGS=-trimpath scripts/dist-cli.sh dist darwin/arm64 darwin/amd64 windows/amd64

test: build helpers
	@scripts/install-test-packages.sh
	@scripts/fetch-guest-kernel.sh
	@scripts/fetch-postgresql.sh
	@scripts/tool.sh nfpm --version >/dev/null
	@go mod graph >/dev/null # fetches what a test needs to build a driver's own module offline
	@HOLDFAST_BIN='$(CURDIR)/bin' scripts/test.sh '$(PACKAGES)' $(TESTFLAGS)

# What keeps emulated machines busy for minutes.
test-slow:
	@scripts/install-test-packages.sh rpm qemu-system-arm busybox-static cpio kmod xz-utils
	@scripts/fetch-guest-kernel.sh arm64
	@scripts/fetch-old-programs.sh
	@HOLDFAST_SLOW_TESTS=1 $(MAKE) --no-print-directory test PACKAGES='./plugins/container ./plugins/nfs ./testing/suite/fileserver ./testing/suite/reservations ./testing/suite/drbd ./testing/suite/promotable ./testing/suite/operations ./testing/suite/arm64'

# As root, the demo also has a disk and fence devices. DEMOFLAGS=-postgres shows a database instead.
demo: build helpers
	@[ "$$(id -u)" != 0 ] || scripts/install-test-packages.sh e2fsprogs openipmi ipmitool fence-agents \
		$(if $(findstring -postgres,$(DEMOFLAGS)),postgresql)
	@HOLDFAST_BIN='$(CURDIR)/bin' .tools/bin/demo $(DEMOFLAGS)

# The demo, left running with a shell in it.
demo-shell:
	@$(MAKE) --no-print-directory demo DEMOFLAGS=-shell

SEED ?= 1
SEEDS ?= 100000
FAULTS ?= 200

simulate:
	go run ./testing/cmd/simulate -first $(SEED) -seeds $(SEEDS)

FUZZTIME ?= 30s

fuzz: build
	@HOLDFAST_BIN='$(CURDIR)/bin' scripts/fuzz.sh '$(PACKAGES)' -fuzztime $(FUZZTIME) $(TESTFLAGS)

# Its five labs run side by side, and want the machine to themselves.
soak: build helpers
	@scripts/install-test-packages.sh e2fsprogs openipmi ipmitool fence-agents rsync postgresql
	HOLDFAST_BIN='$(CURDIR)/bin' go test ./testing/suite/soak -v -count 1 -timeout 0 -parallel 5 -run Soak $(TESTFLAGS) \
		-seed $(SEED) -faults $(FAULTS) -logs '$(CURDIR)/.tools/soak'

# Both take many minutes, and want the machine to themselves. docs/performance.md has their flags.
bench: build helpers
	@scripts/install-test-packages.sh pacemaker pacemaker-cli-utils corosync resource-agents keepalived \
		postgresql patroni python3-consul
	@HOLDFAST_BIN='$(CURDIR)/bin' .tools/bin/bench $(BENCHFLAGS)

SCALEFLAGS ?= -lab 3x100,32x1000 -lease 30s

scale: build helpers
	@HOLDFAST_BIN='$(CURDIR)/bin' .tools/bin/scale $(SCALEFLAGS)

lint:
	@scripts/tool.sh golangci-lint run ./...
	@scripts/lint-dashboard.sh
	@cd proto && ../scripts/tool.sh buf lint
	@cd proto && ../scripts/tool.sh buf breaking --against baseline.binpb

# Makes the protocols as they are now what later changes must stay compatible with.
proto-baseline:
	@cd proto && ../scripts/tool.sh buf build --exclude-source-info --output baseline.binpb

generate:
	@cd proto && ../scripts/tool.sh buf generate

clean:
	rm -rf bin dist .tools
