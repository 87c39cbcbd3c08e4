name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # The commit's time and not the build's, so that building an old commit again does not make it the newest.
      - name: Name the image
        run: echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:main-${GITHUB_SHA::7}-$(git log -1 --format=%ct)" >> "$GITHUB_ENV"
      - name: Build
        run: docker build --file deploy/Dockerfile --tag "$IMAGE" .
      - name: Start it as the cluster will
        run: docker run --rm --read-only --tmpfs /tmp --cap-drop ALL "$IMAGE" kube operator --help
      # Flux commits each new tag under deploy/. Publishing for that commit would give it another, without end.
      - name: Publish
        if: ${{ !startsWith(github.event.head_commit.message, 'Update the Lanewright operator') }}
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker push "$IMAGE"
