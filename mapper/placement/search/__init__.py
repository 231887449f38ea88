"""Large-neighbourhood search: the moves, and their CP-SAT models."""
