# A GitHub workflow for the repository that holds your lanes, as lanes/*.yaml: lane files, or Lane manifests.
# Each one that a pull request changes is canaried against the Lane that serves, and the job fails unless all pass.
#
# The secret KUBECONFIG needs only the role lanewright-canary-author. Pull requests from forks are not given it.
name: Canary

on:
  pull_request:
    paths: ["lanes/*.yaml"]

permissions:
  contents: read

concurrency:
  group: canary-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  canary:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04 # or a runner of your own, if this one cannot reach the cluster
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge, and the branch that it goes into
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Lanewright
        run: pip install "lanewright[kubernetes] @ git+https://replace-me.invalid/lanewright" # REPLACE THIS
      - name: Canary each changed lane
        env:
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
        run: |
          export KUBECONFIG="$RUNNER_TEMP/kubeconfig"
          (umask 077 && printf '%s' "$KUBECONFIG_TEXT" > "$KUBECONFIG")
          mapfile -d '' -t files < <(git diff -z --name-only --diff-filter=M HEAD^ HEAD -- 'lanes/*.yaml')
          failed=0
          for file in "${files[@]}"; do
            run=$(lanewright kube canary "$file" --json) || failed=1
            name=$(python -c 'import json, sys; print(json.load(sys.stdin).get("canary", ""))' <<< "$run")
            if [ -n "$name" ]; then
              lanewright kube report "$name" --markdown >> "$GITHUB_STEP_SUMMARY"
            fi
          done
          exit "$failed"
