"""Maximum likelihood with no penalty, and the inference that goes with it."""
