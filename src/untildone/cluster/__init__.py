"""A worker process: what it offers, and how Temporal hands it runs."""
