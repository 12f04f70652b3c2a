"""Each module measures one family of targets beside its peers, in `run()`. docs/benchmarks.md has the figures."""
