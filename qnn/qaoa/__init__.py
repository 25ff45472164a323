"""QAOA with XY and X mixers: problems, their circuit, the solver and the sampler."""
