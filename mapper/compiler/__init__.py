"""The pipeline from a model to a snapshot, and its options."""
