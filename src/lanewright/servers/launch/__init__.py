"""From a lane to the command that starts its engine: here, in a container, over ssh or by a launcher."""
