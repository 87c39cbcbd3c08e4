"""`serve --record`: the gateway's side, the process that writes, and the `traffic` command."""
