"""Kernel ridge, Gaussian processes and support vector regression."""
