"""Runs fits in the background: the queue, leases, progress and cancellation."""
