# What the released manual shows and today's code no longer does. Each key is the name that the failing test gives, and
# its value is words from the upgrade step in CHANGELOG.md:
#
#   "lanewright canary chat.yaml --old-flag": "use `--new-flag`"
#   "json: status: lanes[].old_field": "read `new_field`"
{}
