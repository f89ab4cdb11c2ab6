"""The object check: which objects a text names, and whether the model sees them when it is asked afresh."""
