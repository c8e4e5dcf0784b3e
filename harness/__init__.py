"""Real workers, test hosts and generated data, which the tests and the benchmarks share."""
