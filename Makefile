# `make demo` sets up all that it needs, given Rust, Python 3 and Node. `make test` also needs PostgreSQL, Chromium, curl, and micromamba or SeaweedFS.

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
VENV := $(TARGET)/venv
PYTHON ?= python3
HELM ?= helm
FUZZ_SECONDS ?= 60
DEMO_DIR := .tracekeep/demo

# For `make e2e`: these load one image archive into the clusters that KUBECONFIG and SECOND_KUBECONFIG name.
LOAD_IMAGE ?= kind load image-archive
LOAD_IMAGE_SECOND ?= kind load image-archive --name second
# For `make e2e`: put before the test binary, where only some wrapper can reach the cluster.
E2E_WRAPPER ?= env

E2E = cargo test --workspace --locked --features cluster --test e2e --config 'target."cfg(unix)".runner="$(E2E_WRAPPER)"'

export PATH := $(TARGET)/debug:$(VENV)/bin:$(PATH):$(TARGET)/seaweedfs/bin:$(TARGET)/linters/bin

.PHONY: build demo test e2e release bench fleet scale soak fuzz dist format-sample lint crds engine seaweedfs linters

# Always the whole workspace, so that every target shares one build of the dependencies.
build:
	cargo build --workspace --locked

engine: build
	@tracekeep-store fetch-engine >/dev/null

demo: engine $(VENV)/examples.installed
	@pid=$$(cat $(DEMO_DIR)/web.pid 2>/dev/null); \
	while ps -p "$$pid" -o args= 2>/dev/null | grep -q '^tracekeep web'; do kill $$pid; sleep 0.5; done
	@rm -rf $(DEMO_DIR)
	@examples/demo.sh $(DEMO_DIR)

test: engine seaweedfs $(VENV)/tests.installed tests/node_modules
	cargo test --workspace --locked $(ARGS)

e2e: engine $(VENV)/examples.installed
	tests/e2e/images.sh $(TARGET)/debug $(TARGET)/images
	for archive in $(TARGET)/images/*.tar; do $(LOAD_IMAGE) $$archive && $(LOAD_IMAGE_SECOND) $$archive || exit; done
	$(E2E) -- --nocapture

scale: release $(VENV)/examples.installed
	tests/e2e/images.sh $(TARGET)/release $(TARGET)/images
	for archive in $(TARGET)/images/*.tar; do $(LOAD_IMAGE) $$archive || exit; done
	$(E2E) --release -- --nocapture --ignored

release: engine
	cargo build --release --locked --workspace

bench: release
	$(TARGET)/release/tracekeep-bench $(ARGS)

fleet: release
	cargo test --release --locked --workspace --test fleet -- --nocapture

soak: release seaweedfs
	cargo test --release --locked --workspace --test soak -- --nocapture --include-ignored --test-threads=4 $(ARGS)

fuzz:
	FUZZ_SECONDS=$(FUZZ_SECONDS) cargo test --workspace --locked --no-fail-fast -- fuzzed --show-output

dist:
	cargo build --release --locked --workspace
	packaging/dist.sh $(TARGET)/release $(TARGET)/dist
	$(HELM) package charts/tracekeep --destination $(TARGET)/dist

format-sample: engine
	cargo test --workspace --locked --test suite -- --ignored write_a_sample

lint: linters $(VENV)/tests.installed tests/node_modules
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	ruff check && ruff format --check && mypy --strict examples
	tests/node_modules/.bin/eslint --config tests/eslint.config.mjs cli tests
	tests/node_modules/.bin/tsc --project tests/tsconfig.json
	shellcheck -x .ci/run examples/*.sh packaging/*.sh tests/e2e/*.sh
	actionlint
	cargo deny --locked check licenses

# Helm never upgrades what is in a chart's crds/ folder, so the chart has the CRD as a template.
crds: build
	tracekeep-operator crd | tee crds/tracekeep.yaml >charts/tracekeep/templates/crds.yaml
	tracekeep-operator crd --markdown >docs/reference.md

$(VENV)/%.installed: %/requirements.txt examples/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	@touch $@

# The S3 server that the store is tested on.
seaweedfs:
	@hash weed 2>/dev/null || micromamba create --yes --quiet --prefix $(TARGET)/seaweedfs --channel conda-forge seaweedfs

linters:
	@hash actionlint cargo-deny 2>/dev/null || micromamba create --yes --quiet --prefix $(TARGET)/linters --channel conda-forge actionlint cargo-deny

tests/node_modules: tests/package.json tests/package-lock.json
	cd tests && npm ci --no-audit --no-fund --loglevel=error
	@touch $@
