# Copy this to .github/workflows/, and configs/gate.toml to the same path in your repository.
name: Model quality

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

# Fill these in. Keep them in this file, since pull requests from forks get no repository variables.
env:
  REFRACT_GIT: FILL-IN-THE-GIT-URL-OF-REFRACT
  REFRACT_REV: FILL-IN-A-FULL-COMMIT-HASH

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4

      - name: Install the build tools
        run: |
          sudo apt-get update
          sudo apt-get install -y cmake g++ libclang-dev
          rustup toolchain install stable --profile minimal
          rustup default stable

      - name: Install refract
        env:
          RUSTFLAGS: -C target-cpu=native
        run: cargo install --locked --git "$REFRACT_GIT" --rev "$REFRACT_REV" refract-harness

      - name: Keep downloaded models
        uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ env.REFRACT_REV }}-${{ hashFiles('configs/gate.toml') }}

      # Any exit code but 0 fails the job. The verdict appears in the job's summary.
      - name: Gate
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # only for a gated model
        run: refract gate --config configs/gate.toml --out refract-report

      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: refract-report
          path: refract-report
          if-no-files-found: ignore
