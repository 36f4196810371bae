"""Long runs in worker processes: the pool that the fuzzer and the soak share, and the soak."""
