"""Public parts that more than one plugin needs."""
