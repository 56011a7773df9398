"""The soak test behind docs/guarantees.md. Run it with scripts/soak."""
