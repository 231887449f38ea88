"""Plans, and the strategies that make them."""
