"""The parts of the soak. They run in namespaces of their own, which `benchmarks.soak` makes."""
