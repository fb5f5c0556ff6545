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
    # Caches are restored and saved apart, since actions/cache saves nothing once a gate fails.
    - name: Restore the release
      id: release
      uses: actions/cache/restore@v4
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

    - name: Save the release
      if: steps.release.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/refract/archive.tar.gz
        key: ${{ steps.release.outputs.cache-primary-key }}

    - name: Restore the model
      id: model
      if: startsWith(inputs.model, 'hf:')
      uses: actions/cache/restore@v4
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

    # A gate that reached a verdict has fetched all of the model.
    - name: Save the model
      if: >-
        !cancelled() && startsWith(inputs.model, 'hf:') && steps.model.outputs.cache-hit != 'true'
        && contains(fromJSON('["0", "1", "3"]'), steps.gate.outputs.exit-code)
      uses: actions/cache/save@v4
      with:
        path: ~/.cache/huggingface/hub
        key: ${{ steps.model.outputs.cache-primary-key }}
