"""What the data shows of each tensor's range."""
