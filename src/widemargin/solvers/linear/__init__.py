"""Solvers for `penalty(w) + Σ loss(x·w + b)`. They see an operator, and stop on a duality gap."""
