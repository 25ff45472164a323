"""QAOA with XY and X mixers, and the estimators built on it."""
