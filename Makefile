# See CONTRIBUTING.md. Every target installs the tools it needs under LAB_TOOLS.

export CGO_ENABLED ?= 0
export LAB_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cofferdam/tools
export LAB_BIN := $(LAB_TOOLS)/bin

PACKAGES ?= ./...
LAB := hack/lab/lab
# A shell that has sourced a running lab's env file keeps using that lab.
IN_LAB := $(if $(LAB_KUBECONFIG),,$(LAB) run)
LDFLAGS_GO := -s -w $(if $(VERSION),-X cofferdam.dev/cofferdam/internal/cli.version=$(VERSION))

.PHONY: generate build install cross release-snapshot test test-velero test-third-party test-upgrade soak soak-databases fuzz lint demo bench bench-commands bench-objects bench-volumes bench-localstorage bench-snapshots bench-dumps bench-pause bench-confined bench-large bench-podindex bench-requests bench-operator bench-tenants clean
# Benchmarks must not share the machine.
.NOTPARALLEL:

build:
	go build -ldflags '$(LDFLAGS_GO)' -o bin/cofferdam ./cmd/cofferdam

install:
	go install -ldflags '$(LDFLAGS_GO)' ./cmd/cofferdam

# It only proves that these compile and link, so it spends no time on optimising.
CROSS ?= darwin/amd64 darwin/arm64 windows/amd64 linux/arm64
cross:
	set -e; for target in $(CROSS); do \
		GOOS=$${target%/*} GOARCH=$${target#*/} go build -trimpath -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o /dev/null ./cmd/cofferdam; \
	done

release-snapshot:
	$(LAB) install release
	PATH="$$LAB_BIN:$$PATH" goreleaser release --snapshot --clean $(GORELEASER_FLAGS)

# Run it after changing api/, internal/setup/install or internal/service/wire.
generate:
	cd hack/codegen && go build -o "$$LAB_BIN/controller-gen" sigs.k8s.io/controller-tools/cmd/controller-gen
	"$$LAB_BIN/controller-gen" object crd paths=./api/... output:crd:dir=internal/setup/install/crds
	go run ./internal/setup/install/chartgen
	go run ./internal/cli/docgen
	go run ./internal/server/openapigen

export RACE ?= true
export TEST_FLAGS

# The build comes first, so that no test spends its time limit compiling. `make lint` vets.
# kopia's tag "testing" spares each command and mover scrypt. test/e2e also installs and runs a build without it.
test: export GOFLAGS := $(shell go env GOFLAGS) -tags=testing
test:
	go build -o /dev/null ./cmd/cofferdam
	$(LAB) install
	$(IN_LAB) hack/run-tests $(PACKAGES)

# It needs velero and velero-plugin-for-aws on PATH.
test-velero: build
	$(LAB) install
	$(IN_LAB) go test -v -count=1 -vet=off -timeout=25m -tags velero ./test/velero -run RealVelero

# It builds cert-manager, csi-provisioner and versitygw, which takes minutes the first time.
test-third-party: export GOFLAGS := $(shell go env GOFLAGS) -tags=testing,thirdparty
test-third-party:
	go build -o /dev/null ./cmd/cofferdam
	$(LAB) install cluster stores csitools apps certmanager csiprovisioner morestores
	$(IN_LAB) hack/run-third-party

# It builds the release from git's history, so a shallow clone will not do.
UPGRADE_FROM ?= 8bffb1a
test-upgrade: export GOFLAGS := $(shell go env GOFLAGS) -tags=testing
test-upgrade:
	rm -rf bin/released && mkdir -p bin/released/_source
	git archive $(UPGRADE_FROM) | tar -x -C bin/released/_source
	cd bin/released/_source && go build -buildvcs=false -ldflags '-s -w' -o ../cofferdam ./cmd/cofferdam
	rm -rf bin/released/_source
	$(LAB) install
	$(IN_LAB) go test -v -count=1 -vet=off -timeout=25m -tags testing,upgrade ./test/upgrade -released "$(CURDIR)/bin/released/cofferdam"

soak: export GOFLAGS := $(shell go env GOFLAGS) -tags=testing
soak:
	go build -o /dev/null ./cmd/cofferdam
	$(LAB) install
	$(IN_LAB) go test -v -count=1 -vet=off -timeout=3h ./test/faults -parallel 32 -schedules 1000 -cluster-schedules 10 -stride 1 $(SOAK_FLAGS)
	$(IN_LAB) go test -v -count=1 -vet=off -timeout=3h ./test/faults -run SchedulesOfFaults -parallel 32 -store memory -seed 1001 -schedules 9000 $(SOAK_FLAGS)

soak-databases: build
	$(LAB) install
	$(IN_LAB) go test -v -count=1 -vet=off -timeout=3h ./test/consistency -run 'TestConsistency/with_' -copies 20 $(SOAK_FLAGS)

fuzz:
	hack/fuzz

# golangci-lint's cache has the paths of whichever checkout filled it, and in another it would miss every nolint comment.
lint:
	$(LAB) install lint
	go vet -tags velero,thirdparty,upgrade $(PACKAGES)
	GOLANGCI_LINT_CACHE="$(CURDIR)/bin/lint-cache" "$$LAB_BIN/golangci-lint" run $(PACKAGES)
	hack/lint-scripts

demo: build
	$(LAB) install cluster
	$(LAB) run hack/demo/demo bin/cofferdam

bench: bench-commands bench-objects bench-volumes bench-localstorage bench-snapshots bench-dumps bench-pause bench-confined bench-large bench-podindex bench-requests bench-operator bench-tenants

bench-commands: build
	$(LAB) install cluster
	$(IN_LAB) go test -run '^$$' -bench . -benchtime=1x -timeout=1h ./test/bench/commands -args -cofferdam "$(CURDIR)/bin/cofferdam" $(COMMANDS_FLAGS)

bench-objects: build
	$(LAB) install cluster
	go run ./test/bench/objects -cofferdam bin/cofferdam $(OBJECTS_FLAGS)

bench-volumes: build
	$(LAB) install cluster
	go run ./test/bench/volumes $(VOLUMES_FLAGS)

bench-localstorage: build
	$(LAB) install cluster
	$(IN_LAB) go test -v -run '^$$' -bench . -benchtime=1x -timeout=1h ./test/bench/localstorage $(LOCALSTORAGE_FLAGS)

bench-snapshots: build
	$(LAB) install
	$(IN_LAB) go test -v -run '^$$' -bench . -benchtime=1x -timeout=1h ./test/bench/snapshots $(SNAPSHOTS_FLAGS)

bench-dumps: build
	$(LAB) install
	$(IN_LAB) go test -v -run '^$$' -bench . -benchtime=1x -timeout=1h ./test/bench/dumps $(DUMPS_FLAGS)

bench-pause: build
	$(LAB) install
	$(IN_LAB) go test -v -run '^$$' -bench . -benchtime=1x -timeout=1h ./test/bench/pause $(PAUSE_FLAGS)

bench-confined: build
	$(LAB) install cluster
	$(IN_LAB) go test -v -run '^$$' -bench . -benchtime=1x -timeout=1h ./test/bench/confined $(CONFINED_FLAGS)

bench-large: build
	$(LAB) install cluster
	$(IN_LAB) go test -run '^$$' -bench . -benchtime=1x -timeout=1h ./test/bench/large -args -cofferdam "$(CURDIR)/bin/cofferdam" $(LARGE_FLAGS)

bench-requests: build
	$(LAB) install cluster
	$(IN_LAB) go test -v -run '^$$' -bench . -benchtime=1x -timeout=1h ./test/bench/requests -args $(REQUESTS_FLAGS)

bench-podindex:
	go test -run '^$$' -bench Lookup -benchtime=1x ./internal/kube/podindex

bench-operator: build
	$(LAB) install cluster
	go run ./test/bench/operator -cofferdam bin/cofferdam $(OPERATOR_FLAGS)

bench-tenants:
	$(LAB) install
	$(IN_LAB) go test -run '^$$' -bench . -benchtime=1x -timeout=2h ./test/tenants $(TENANTS_FLAGS)

clean:
	rm -rf bin dist
