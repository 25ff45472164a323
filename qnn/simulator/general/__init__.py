"""Circuits that do not take the fast path: `choice` sends each to lightning or `default.qubit`."""
