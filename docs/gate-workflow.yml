# Copy this to .github/workflows/, and configs/gate.toml to the same path in your repository.
# Set the repository variable REFRACT_GIT to the git URL of refract.
name: Model quality

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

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
          REFRACT_GIT: ${{ vars.REFRACT_GIT }}
          RUSTFLAGS: -C target-cpu=native
        run: cargo install --locked --git "$REFRACT_GIT" refract-harness

      - name: Keep downloaded models
        uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('configs/gate.toml') }}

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
