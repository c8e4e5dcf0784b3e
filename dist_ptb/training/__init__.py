"""The trainer: one step, one loop, for every task and engine."""
