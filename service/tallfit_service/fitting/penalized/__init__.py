"""Penalized fits: from the Gram matrix, or by going back to the rows."""
