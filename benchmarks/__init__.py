"""qnn beside its peers. Each `bench_NAME.py` has `run(quick)`, which yields results."""
