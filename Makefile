# One static build serves the binaries, the tests and the sandbox's images. Only "image", "dist" and the race detector compile anew.
export CGO_ENABLED := 0

SHELL          := bash
CONTROLLER_GEN := bin/tools/controller-gen
GOLANGCI_LINT  := bin/tools/golangci-lint-2.12.2/bin/golangci-lint
HELM           := bin/tools/kubernetes-helm-4/bin/helm
HELM3          ?= $(abspath bin/tools/kubernetes-helm-3/bin/helm)
FUZZTIME       ?= 30s
SOAKTIME       ?= 5m
SEQUENCES      ?= 500
BENCH          ?= .
ARCH           ?= amd64,arm64
OLDEST         := 1.29.4
PLATFORMS      := linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64,windows/arm64
DIST           := dist
TRIMPATH       := true
VERSION        :=
GORELEASER     ?= $(or $(shell command -v goreleaser),bin/tools/goreleaser-2/bin/goreleaser)
SYFT           ?= $(or $(shell command -v syft),bin/tools/syft-1/bin/syft)
CONDA           = $(firstword $(shell command -v micromamba mamba conda))
STAMP           = $(shell OLMX_VERSION='$(VERSION)' hack/version.sh --ldflags)

.PHONY: help build demo test test-quick test-race test-oldest test-cluster lint corpus bench soak race fuzz generate update-schema verify image dist clean

help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/olmx, bin/olmx-controller, bin/sandbox and bin/sample-operator.
	go build -ldflags '$(STAMP)' -o bin/ ./cmd/... ./hack/sandbox ./hack/sample-operator

demo: build ## Install, configure and upgrade a sample operator on the sandbox.
	@hack/demo/demo.sh

# The compiler, the linters and the control planes spend a third of their time collecting garbage. "make lint" does the vetting.
test test-race test-oldest verify lint soak corpus: export GOGC ?= 400

# The tests of charts compare olmx with Helm, and take releases over from it.
test corpus bench: export PATH := $(PATH):$(abspath $(dir $(HELM)))
test corpus bench: $(if $(shell command -v helm),,$(HELM))
test: export HELM3 := $(HELM3)
test: $(patsubst $(CURDIR)/%,%,$(HELM3))

# The longest suites start first, and a third package runs beside two, since they wait much of the time.
test: ## Run every test, end-to-end ones included.
	go test -vet=off -count=1 -timeout 20m -p $$(($$(getconf _NPROCESSORS_ONLN) + 1)) ./test/node ./test/migration ./test/e2e ./...

test-quick: ## Run the tests that need no control plane.
	go test -vet=off -short ./...

# These packages work concurrently, and need no Kubernetes client, which would take minutes to compile again.
# Two tests of large inputs would add a minute, and are left to "make race".
test-race: export CGO_ENABLED := 1
test-race: ## Run the quick tests of pulls, bundles and catalogs under the race detector.
	go test -race -short -vet=off -count=1 -skip 'PrunedRealCatalog|EntryOverTheLimit' ./internal/content/{bundle,catalog,image}

test-oldest: ## Run the install, endpoint and end-to-end tests on the oldest supported Kubernetes.
	KUBEBUILDER_ASSETS= OLMX_KUBERNETES=$(OLDEST) go test -count=1 -timeout 15m ./api/... ./internal/install ./internal/controller/... ./test/e2e ./test/uninstall

# A KUBECONFIG from the environment may name a cluster that matters, so only one on the command line counts.
test-cluster: ## Run the real-node tests on a throwaway cluster: KUBECONFIG=FILE REGISTRY=HOST [INSTALL_FLAGS=...].
	@[ '$(origin KUBECONFIG)' = 'command line' -a -n '$(KUBECONFIG)' -a -n '$(REGISTRY)' ] || { echo 'usage: make test-cluster KUBECONFIG=FILE REGISTRY=HOST' >&2; exit 2; }
	go test -count=1 -timeout 30m ./test/node -v -cluster '$(abspath $(KUBECONFIG))' -registry '$(REGISTRY)' -install-flags '$(INSTALL_FLAGS)'

# A cache that checkouts share replays one's findings in another, where no nolint comment is matched with them.
lint: export GOLANGCI_LINT_CACHE := $(abspath bin/tools/golangci-lint-cache)
lint: $(GOLANGCI_LINT) ## Run go vet and the linters.
	go vet ./...
	$(GOLANGCI_LINT) run

CORPUS = $(if $(CHARTS),./test/charts -charts '$(abspath $(CHARTS))',./test/corpus -all -bundles '$(abspath $(BUNDLES))')
corpus: ## Install and remove every chart in $CHARTS, or else every bundle in $BUNDLES (default: the real data's).
	@go test -count=1 -timeout 3h -run TestCorpus -v $(CORPUS) | grep --line-buffered -Ev '^ *(=== |--- PASS)'; exit $${PIPESTATUS[0]}

bench: ## Measure speed and memory. $BENCH picks benchmarks by a regular expression, and $CHARTS adds those of charts.
	go test -p 1 -timeout 1h -run '^$$' -bench '$(BENCH)' -benchtime 1x ./test/bench ./test/migration ./test/airgap
	go test -p 1 -timeout 1h -run '^$$' -bench '$(BENCH)' ./internal/...
	$(if $(CHARTS),go test -timeout 1h -run '^$$' -bench '$(BENCH)' -benchtime 1x ./test/charts -charts '$(abspath $(CHARTS))')

soak: ## Simulate for half an hour, disturb a cluster for $SOAKTIME, stop olmx after each of its writes, and run $SEQUENCES sequences of the model.
	go test -count=1 -timeout 1h -run TestSequences ./test/simulator -v -for 30m -rapid.seed 0
	go test -count=1 -timeout 1h -run 'TestEachFaultIsCaught|TestReplay' ./test/simulator -v -faults -replays 40
	go test -count=1 -timeout 2h -run TestSoak ./test/soak -v -for $(SOAKTIME)
	go test -count=1 -timeout 2h -run TestAStopAfterAnyWrite ./test/fault -every 1
	go test -count=1 -timeout 2h -run 'TestEveryInterruption|TestTakeoverFromOLMv1' ./test/migration -every 1
	@# A cluster slows down with the CRDs that sequences leave behind, so each batch gets a new one.
	for seed in $$(seq 1 25 $(SEQUENCES)); do go test -count=1 -timeout 1h -run TestModel ./test/fault -seed $$seed -sequences 25 || exit; done

race: export CGO_ENABLED := 1
race: ## Run the unit tests, and the controller's end-to-end tests, under the race detector.
	go build -race -o bin/race/ ./cmd/olmx-controller
	GORACE=halt_on_error=1 OLMX_CONTROLLER=$(abspath bin/race/olmx-controller) go test -race -p 1 -count=1 -timeout 1h ./internal/... ./test/e2e

fuzz: ## Run every fuzz target for $FUZZTIME.
	hack/fuzz.sh $(FUZZTIME)

generate: $(CONTROLLER_GEN) ## Write the CRDs, the deep copies, the sample catalog, and the reference of the CLI and the API.
	$(CONTROLLER_GEN) object crd paths=./api/... output:crd:dir=api/crds
	rm -rf catalogs/catalog
	go run ./cmd/olmx catalog build catalogs/bundles --repository registry.example.com/operators --out catalogs/catalog
	go run ./hack/docgen

update-schema: ## Write the OpenAPI snapshots and the config schema.
	go run ./hack/schemagen

verify: $(CONTROLLER_GEN) ## Fail if anything generated is stale, or go.mod is untidy.
	hack/verify.sh

image: ## Build the controller's image, and push it to $IMAGE if that is set.
	go run ./hack/image --arch '$(ARCH)' --ldflags '$(STAMP)' --push '$(IMAGE)' $(IMAGE_FLAGS)

dist: $(GORELEASER) $(SYFT) ## Write a release into dist: the CLI for $PLATFORMS, and the image and install manifest for $ARCH.
	@OLMX_VERSION='$(VERSION)' PLATFORMS='$(PLATFORMS)' ARCH='$(ARCH)' IMAGE='$(IMAGE)' RELEASE_URL='$(RELEASE_URL)' \
		DIST='$(DIST)' TRIMPATH='$(TRIMPATH)' GORELEASER='$(GORELEASER)' SYFT='$(abspath $(SYFT))' hack/dist/dist.sh

clean: ## Remove what was built.
	rm -rf bin dist

$(CONTROLLER_GEN): go.mod
	go build -o $@ sigs.k8s.io/controller-tools/cmd/controller-gen

# These come from conda-forge, since each would take minutes to compile. The directory's name is PACKAGE-VERSION.
bin/tools/%/bin/golangci-lint:
	$(call fetch,golangci-lint)

bin/tools/%/bin/goreleaser:
	$(call fetch,goreleaser)

bin/tools/%/bin/syft:
	$(call fetch,syft)

bin/tools/%/bin/helm:
	$(call fetch,kubernetes-helm)

fetch = $(or $(CONDA),$(error install micromamba, mamba or conda, which fetches $1)) create --yes --quiet \
	--prefix '$(abspath bin/tools/$*)' --override-channels --channel conda-forge '$(subst $1-,$1=,$*)'
