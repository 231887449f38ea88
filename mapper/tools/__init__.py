"""Commands that compile many times: compare, plan and zoo."""
