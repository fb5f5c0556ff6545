# Everything uses the release profile: each further profile would compile llama.cpp again.
BUILDS := 6191 7423 9222

.PHONY: demo test test-gpu samples goldens lint bench fuzz setup llama-builds emulator
.PHONY: dist test-dist test-wine check-platforms browser slurm slurm-start slurm-stop schema

demo: setup
	cargo run --release --locked -- demo

# `cargo test` alone runs offline. This adds the tests that need llama.cpp builds, Slurm, QEMU,
# Chromium or a download, which are marked as ignored.
test: setup llama-builds slurm emulator browser
	cargo test --release --locked -- --include-ignored --skip formats::write_samples \
		--skip released::

# make dist [GPU=vulkan]
# Writes this platform's archive, wheel and checksums to dist/.
dist: setup
	scripts/dist $(GPU)

# Builds the release, and runs what it wrote.
test-dist: dist emulator
	cargo test --release --locked --test cli -- --ignored released::

# make test-gpu [GPU=cuda]
# The tests that need a GPU. Without GPU= they run on Mesa's software Vulkan device.
test-gpu: setup
	$(if $(GPU),,scripts/vulkan) cargo test --release --locked --features $(or $(GPU),vulkan) \
		--test cli devices:: -- --show-output

# Writes samples of today's file formats to target/samples, for when one gets a new version.
samples: setup
	cargo test --release --locked --test cli -- --ignored --exact formats::write_samples

# Rewrites tests/fixtures/import: tiny models, and what transformers makes of them.
goldens:
	scripts/conda-tool goldens python=3.11 pytorch-cpu 'transformers=5' sentencepiece protobuf
	.tools/goldens/bin/python scripts/import_goldens.py

lint: setup
	scripts/conda-tool lint actionlint shellcheck biome typescript ruff mypy
	cargo fmt --check
	cargo clippy --release --locked --all-targets -- -D warnings
	cargo clippy --release --locked -- -D warnings
	.tools/lint/bin/shellcheck $$(grep -rl '^#!/bin/sh' scripts .ci)
	.tools/lint/bin/ruff format --no-cache --line-length 100 --check scripts release
	.tools/lint/bin/ruff check --no-cache --line-length 100 --select E,F,I,B,UP,ANN scripts release
	.tools/lint/bin/mypy --cache-dir /dev/null --strict --ignore-missing-imports scripts/*.py release
	PATH="$(CURDIR)/.tools/lint/bin:$$PATH" actionlint docs/gate-workflow.yml .github/workflows/*.yml
	.tools/lint/bin/biome lint --error-on-warnings src/document/page.js
	CONDA_PREFIX="$(CURDIR)/.tools/lint" PATH="$(CURDIR)/.tools/lint/bin:$$PATH" \
		tsc --noEmit --allowJs --checkJs --strict --target es2022 src/document/page.js

# Type-checks the program for macOS and Windows, from Linux. Nothing is linked or run.
check-platforms: setup
	scripts/check-platforms

# make test-wine [TESTS=FILTER]
# Builds for Windows with MinGW, and runs the offline tests under Wine.
test-wine: setup
	scripts/wine/cargo test --no-fail-fast $(TESTS)

# make bench [ROWS="score kld"] [CORPUS=FILE] [TASK=FILE]
bench: setup llama-builds $(if $(filter dist,$(or $(ROWS),dist)),dist)
	scripts/conda-tool peer python=3.11 pip time
	test -x .tools/peer/bin/refract || .tools/peer/bin/pip install --quiet 'refract-llm==0.3.2.3'
	CORPUS="$(CORPUS)" TASK="$(if $(TASK),$(abspath $(TASK)))" cargo bench --locked --bench bench -- $(ROWS)

# make fuzz [SECONDS=180] [PARSER=gguf]
# Seeded mutations of sound inputs, for that long on each parser.
fuzz: setup
	FUZZ_SECONDS=$(or $(SECONDS),180) cargo test --release --locked --test cli -- \
		$(patsubst tests/cli/fuzz/%.rs,fuzz::%::$(PARSER),$(wildcard tests/cli/fuzz/*.rs))

setup:
	@scripts/setup

llama-builds:
	for build in $(BUILDS); do \
		scripts/conda-tool "llama-$$build" "llama.cpp=$$build=cpu*" || exit; \
	done

browser:
	@command -v chromedriver >/dev/null || scripts/apt-install chromium chromium-driver

# Stands in for an older processor.
emulator:
	@[ "$$(uname -sm)" != "Linux x86_64" ] || command -v qemu-x86_64 >/dev/null || \
		scripts/apt-install qemu-user

slurm:
	@scripts/slurm install

slurm-start: slurm
	scripts/slurm start .tools/slurm

slurm-stop:
	scripts/slurm stop .tools/slurm

schema:
	cargo run --release --locked -- schema > docs/run.schema.json
