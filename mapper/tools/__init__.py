"""The work of verify, compare, plan and zoo."""
