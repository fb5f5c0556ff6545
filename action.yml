name: refract gate
description: Holds a compressed language model, a llama.cpp build or a server to limits on its quality

inputs:
  version:
    description: The release of refract, such as 0.1.0
    required: true
  sha256:
    description: The checksum of this runner's archive, from the release's SHA256SUMS
    required: true
  model:
    description: A file, or hf:owner/name. One from the hub is cached between runs
  args:
    description: The flags of `refract gate`, split at white space. Put values with spaces in a --config file
  out:
    description: The folder for the reports
    default: refract-report
  gpu:
    description: cuda or vulkan, on Linux
  repository:
    description: The owner/name that published the release, if it is not this action's
  install-only:
    description: With true, refract is put on the PATH and no gate runs
    default: "false"

outputs:
  exit-code:
    description: 0 for a pass, 1 for a fail, 2 for bad input, 3 for inconclusive, 4 if the run broke
    value: ${{ steps.gate.outputs.exit-code }}

runs:
  using: composite
  steps:
    - name: Keep the release
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/refract/archive.tar.gz
        key: refract-release-${{ inputs.sha256 }}

    - name: Install refract
      shell: bash
      env:
        RELEASES: ${{ github.server_url }}/${{ inputs.repository || github.action_repository }}/releases/download
        VERSION: ${{ inputs.version }}
        SHA256: ${{ inputs.sha256 }}
        GPU: ${{ inputs.gpu }}
      run: |
        sh "$GITHUB_ACTION_PATH/scripts/install-release" "$RELEASES" "$VERSION" "$SHA256" "$RUNNER_TEMP/refract" "$GPU"
        echo "$RUNNER_TEMP/refract/bin" >> "$GITHUB_PATH"

    - name: Keep the model
      if: startsWith(inputs.model, 'hf:')
      uses: actions/cache@v4
      with:
        path: ~/.cache/huggingface/hub
        key: refract-model-${{ inputs.model }}

    - name: Gate
      id: gate
      if: inputs.install-only != 'true'
      shell: bash
      env:
        MODEL: ${{ inputs.model }}
        ARGS: ${{ inputs.args }}
        OUT: ${{ inputs.out }}
      run: sh "$GITHUB_ACTION_PATH/scripts/action-gate"
