apiVersion: image.toolkit.fluxcd.io/v1
kind: ImageRepository
metadata:
  name: lanewright
  namespace: flux-system
spec:
  # REPLACE THIS with where your image is published: the workflow pushes to ghcr.io, under your repository's name.
  image: replace-me.invalid/lanewright
  interval: 10m
---
apiVersion: image.toolkit.fluxcd.io/v1
kind: ImagePolicy
metadata:
  name: lanewright
  namespace: flux-system
spec:
  imageRepositoryRef: {name: lanewright}
  # Tags are main-COMMIT-SECONDS. A commit's hash has no order, so they are sorted by the time alone.
  filterTags:
    pattern: '^main-[0-9a-f]+-(?P<seconds>[0-9]+)$'
    extract: '$seconds'
  policy:
    numerical: {order: asc}
---
apiVersion: image.toolkit.fluxcd.io/v1
kind: ImageUpdateAutomation
metadata:
  name: lanewright
  namespace: flux-system
spec:
  interval: 30m
  sourceRef: {kind: GitRepository, name: flux-system}
  git:
    commit:
      author: {name: flux, email: flux@example.com}
      messageTemplate: Update the Lanewright operator
  update:
    path: ./deploy
    strategy: Setters
