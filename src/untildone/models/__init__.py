"""Models, by their spec."""
