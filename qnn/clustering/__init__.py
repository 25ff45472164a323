"""Clustering by QAOA."""
