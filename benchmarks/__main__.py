"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them."""

import pkgutil
import sys
from importlib import import_module

import benchmarks

names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if not module.name.startswith("_")]
if unknown := set(sys.argv[1:]) - set(names):
    sys.exit(f"There is no benchmark {unknown.pop()!r}; choose from {', '.join(names)}.")
for name in sys.argv[1:] or names:
    import_module(f"benchmarks.{name}").run()
