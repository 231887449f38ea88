"""The architectures that scripts/timed_networks.py writes."""
