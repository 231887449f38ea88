"""One model under several strategies, IPs and batches."""
