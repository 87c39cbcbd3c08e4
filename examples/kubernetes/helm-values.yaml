# For a chart of your own that joins these two. On a field that holds a whole image, use the marker with no suffix.
image:
  repository: replace-me.invalid/lanewright # {"$imagepolicy": "flux-system:lanewright:name"}
  tag: main-0000000-0 # {"$imagepolicy": "flux-system:lanewright:tag"}
