"""What the benchmarks and the soak test share."""
