FUZZ_SECONDS ?= 60
# --dev builds sooner and runs slower.
FUZZ_FLAGS ?=
FUZZ_TARGETS ?= host path duration manifest
TARGET_DIR := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
PYTHON_FOLDERS := benches .ci

# .ci/install puts programs here.
export PATH := $(if $(KUBEBUILDER_ASSETS),$(KUBEBUILDER_ASSETS):)$(TARGET_DIR)/tools/conda/bin:$(PATH)
PYTHON_TOOLS := $(TARGET_DIR)/tools/python/bin

.PHONY: help demo test lint release chaos fuzz bench cache-tests manifests

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: ## Watch a sample app wake and go back to zero, with no cluster
	cargo build --locked --bin wakegate --example demo
	$(TARGET_DIR)/debug/examples/demo

test: ## Install what the tests need, and run them all
	.ci/install test
	python3 .ci/test_imports.py
	cargo test --locked --no-fail-fast

lint: ## Install the linters, and check the Rust, Python, JavaScript, shell and workflow files
	.ci/install lint
	python3 .ci/imports.py
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --all-targets -- -D warnings
	$(PYTHON_TOOLS)/ruff check --config .ci/ruff.toml $(PYTHON_FOLDERS)
	$(PYTHON_TOOLS)/ruff format --check --config .ci/ruff.toml $(PYTHON_FOLDERS)
	$(PYTHON_TOOLS)/mypy --strict benches .ci/*.py
	npx --yes --package typescript@5 tsc --noEmit --allowJs --checkJs --strict \
		--target es2022 --lib es2022,dom src/admin/status/page.js
	shellcheck .ci/run .ci/install deploy/*.sh deploy/release/*.sh tests/edge/conformance/run.sh
	actionlint .github/workflows/*.yaml

release: ## Build the profile-guided binary that the image holds (needs llvm-tools, nginx and nghttp2)
	deploy/release/build.sh

chaos: ## Send a million requests through an optimised build while things break
	.ci/install test
	$(if $(WAKEGATE_TEST_BINARY),,cargo build --locked --release)
	WAKEGATE_TEST_BINARY=$(or $(WAKEGATE_TEST_BINARY),$(TARGET_DIR)/release/wakegate) \
		cargo test --locked --test chaos -- --ignored --nocapture --test-threads=1

# The crate has no unsafe code, so the sanitizer, which needs nightly Rust, is left out.
fuzz: ## Fuzz each parser for FUZZ_SECONDS (needs cargo-fuzz)
	cp Cargo.lock fuzz/Cargo.lock
	for target in $(FUZZ_TARGETS); do \
		mkdir -p fuzz/corpus/$$target && \
		cargo fuzz run --sanitizer none $(FUZZ_FLAGS) $$target fuzz/corpus/$$target fuzz/seeds \
			-- -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

bench: ## Measure beside nginx and HAProxy; ROWS and BINARY choose what (default: all rows, a guided build)
	python3 benches/run.py $(ROWS) $(if $(BINARY),--binary=$(BINARY)) $(if $(AGAINST),--against=$(AGAINST))

cache-tests: ## Score the cache on the http-cache-tests suite, beside nginx (needs npm, nginx, curl and ip)
	cargo build --locked
	tests/edge/conformance/run.sh $(TARGET_DIR)/debug/wakegate $(TARGET_DIR)/cache-tests

manifests: ## Regenerate the chart's CRDs and the plain manifests
	.ci/install test
	deploy/generate.sh
