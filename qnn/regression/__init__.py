"""Linear regression by QAOA."""
