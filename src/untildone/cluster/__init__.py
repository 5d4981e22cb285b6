"""A cluster's node, which `untildone worker` starts: what it offers, and how it gets runs."""
