name: Lanewright
description: Canary the LLM servers that a pull request changes, and comment the verdict.
branding: {icon: git-pull-request, color: blue}

inputs:
  files:
    description: Where to look for compose files and lane files, as Git pathspecs, one to a line.
    default: |
      *.yaml
      *.yml
  settings:
    description: YAML with lane sections that a compose file cannot hold, such as twin and gate.
    default: ""
  workload:
    description: Your requests to replay, as --workload. A log, or recorded:LANE.
    default: ""
  quick:
    description: Take fewer samples, as --quick.
    default: "false"
  time-limit:
    description: Seconds for each canary, as --time-limit.
    default: ""
  allow-forks:
    description: Run a fork's pull request too. Its files choose the commands that run on this runner.
    default: "false"
  token:
    description: The token that comments. Leave it empty for no comment.
    default: ${{ github.token }}
  python:
    description: A Python that already has Lanewright. By default it is installed, with python3 of 3.11 or later.
    default: ""

outputs:
  verdict:
    description: pass, fail, inconclusive, error, or unchanged if there was nothing to try.
    value: ${{ steps.canary.outputs.verdict }}

runs:
  using: composite
  steps:
    - name: Install Lanewright
      id: install
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        if [ -z "$PYTHON" ]; then
          PYTHON="$RUNNER_TEMP/lanewright/bin/python"
          python3 -I -m venv "$RUNNER_TEMP/lanewright"
          "$PYTHON" -I -m pip install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
        fi
        echo "python=$PYTHON" >> "$GITHUB_OUTPUT"

    # Engines inherit this step's environment, so it has no token. -I keeps the checkout off Python's path.
    - name: Canary what changed
      id: canary
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        INPUT_FILES: ${{ inputs.files }}
        INPUT_SETTINGS: ${{ inputs.settings }}
        INPUT_WORKLOAD: ${{ inputs.workload }}
        INPUT_QUICK: ${{ inputs.quick }}
        INPUT_TIME_LIMIT: ${{ inputs.time-limit }}
        INPUT_ALLOW_FORKS: ${{ inputs.allow-forks }}
      run: exec "$PYTHON" -I -m lanewright.action canary

    - name: Comment
      if: ${{ !cancelled() && steps.canary.outputs.report && inputs.token }}
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        INPUT_FILES: ${{ inputs.files }}
        INPUT_TOKEN: ${{ inputs.token }}
        REPORT: ${{ steps.canary.outputs.report }}
        VERDICT: ${{ steps.canary.outputs.verdict }}
      run: exec "$PYTHON" -I -m lanewright.action comment
