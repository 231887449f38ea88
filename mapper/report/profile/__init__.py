"""The profile: where the time and the DDR traffic go, simulated or measured on a board."""
