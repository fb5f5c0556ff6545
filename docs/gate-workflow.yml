# For a fork of llama.cpp: copy this to .github/workflows/.
name: Model quality

on:
  pull_request:
  # A pull request can read the caches of this branch.
  push:
    branches: [master]

permissions:
  contents: read

# Fill these in. Keep them in this file, since pull requests from forks get no repository variables.
env:
  REFRACT_GIT: FILL-IN-THE-GIT-URL-OF-REFRACT
  REFRACT_REV: FILL-IN-A-FULL-COMMIT-HASH
  # A commit of this repository whose figures you trust. Change it to accept a change in them.
  PINNED_REV: FILL-IN-A-FULL-COMMIT-HASH
  MODEL: hf:HuggingFaceTB/SmolLM2-135M-Instruct
  CANDIDATE: ctk=q8_0,ctv=q8_0
  MAX_KLD: "0.005"

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          path: tested

      - name: Install the build tools
        run: |
          sudo apt-get update
          sudo apt-get install -y cmake g++ clang libclang-dev
          rustup toolchain install stable --profile minimal
          rustup default stable

      - name: Keep refract and the model
        id: tools
        uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/bin/refract
            ~/.cache/huggingface/hub
          key: refract-${{ env.REFRACT_REV }}-${{ env.MODEL }}

      - name: Install refract
        if: steps.tools.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$REFRACT_GIT" --rev "$REFRACT_REV" refract-harness

      # The pull request's own code never sees the token.
      - name: Fetch the model
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # only for a gated model
        run: echo "MODEL_FILE=$(refract fetch "$MODEL")" >> "$GITHUB_ENV"

      - name: Build the pull request
        run: |
          cmake -S tested -B tested/build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=OFF
          cmake --build tested/build -j 4 --target llama-perplexity llama-completion

      - name: Keep the pinned reference and the baseline
        id: pinned
        uses: actions/cache@v4
        with:
          path: expected
          key: expected-${{ hashFiles('tested/.github/workflows/*') }}

      - uses: actions/checkout@v4
        if: steps.pinned.outputs.cache-hit != 'true'
        with:
          ref: ${{ env.PINNED_REV }}
          path: pinned

      - name: Make them with the pinned commit
        if: steps.pinned.outputs.cache-hit != 'true'
        run: |
          cmake -S pinned -B pinned/build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=OFF
          cmake --build pinned/build -j 4 --target llama-perplexity llama-completion
          refract score -m "$MODEL_FILE" --bin-dir pinned/build/bin --axes kld --candidate "$CANDIDATE" \
            --save-reference expected/reference.ref --out expected/baseline

      # Any exit code but 0 fails the job. The verdict appears in the job's summary.
      - name: Gate
        run: |
          refract gate -m "$MODEL_FILE" --bin-dir tested/build/bin --candidate "$CANDIDATE" \
            --reference-file expected/reference.ref --max-kld "$MAX_KLD" \
            --baseline expected/baseline/run.json --out refract-report

      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: refract-report
          path: refract-report
          if-no-files-found: ignore
