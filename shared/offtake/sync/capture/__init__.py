"""Change capture, as far as it is the same for every source. `engine.capture` is the rest."""
