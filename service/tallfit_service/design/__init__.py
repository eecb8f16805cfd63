"""Formula and filter -> frozen Design -> encoded batch."""
