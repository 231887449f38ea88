"""What layers and Plans cost: the estimate that steers the search, and the lower bound."""
