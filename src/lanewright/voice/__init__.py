"""Changes to a lane's weights: voice adapters, from books to a gate, and checks of a checkpoint."""
