"""Training, evaluating and replaying on more data than memory holds, as tasks that any `map` can run."""
