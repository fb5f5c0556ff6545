# A tag such as v0.1.0 publishes a release. A run by hand only builds one.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: x86_64-linux, runner: ubuntu-24.04, gpu: "" }
          - { name: x86_64-linux-vulkan, runner: ubuntu-24.04, gpu: vulkan }
          - { name: x86_64-linux-cuda, runner: ubuntu-24.04, gpu: cuda }
          - { name: aarch64-linux, runner: ubuntu-24.04-arm, gpu: "" }
          # Every build for Apple's chips has Metal.
          - { name: aarch64-macos, runner: macos-15, gpu: "" }
          - { name: x86_64-windows, runner: windows-2022, gpu: "" }
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Install Rust
        run: |
          rustup toolchain install 1.95.0 --profile minimal
          rustup default 1.95.0

      - name: Install micromamba
        if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2

      # The runners for macOS and Windows come with them.
      - name: Install the build tools
        if: runner.os == 'Linux'
        run: scripts/setup

      - name: Build
        env:
          GPU: ${{ matrix.gpu }}
        run: scripts/dist "$GPU"

      - name: Try the archive
        env:
          GPU: ${{ matrix.gpu }}
        run: |
          mkdir unpacked
          tar -xzf dist/*.tar.gz -C unpacked --strip-components 1
          unpacked/refract selftest
          [ -z "$GPU" ] || test -f "unpacked/libggml-$GPU.so"

      - name: Try the wheel
        if: matrix.gpu == ''
        run: |
          python -m pip install dist/*.whl
          refract selftest

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: |
            dist/*.tar.gz
            dist/*.whl
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag' && github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    outputs:
      sha256: ${{ steps.checksums.outputs.sha256 }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true

      # This fails if the tag is not the version in Cargo.toml.
      - name: Write the checksums
        id: checksums
        run: |
          sum=$(sha256sum "refract-${GITHUB_REF_NAME#v}-x86_64-linux.tar.gz")
          echo "sha256=${sum%% *}" >> "$GITHUB_OUTPUT"
          sha256sum refract* > SHA256SUMS

      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes refract* SHA256SUMS

  try-the-action:
    needs: publish
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4

      - uses: ./
        with:
          repository: ${{ github.repository }}
          version: ${{ github.ref_name }}
          sha256: ${{ needs.publish.outputs.sha256 }}
          model: hf:HuggingFaceTB/SmolLM2-135M-Instruct
          args: --candidate ctk=q8_0,ctv=q8_0 --max-kld 0.005
