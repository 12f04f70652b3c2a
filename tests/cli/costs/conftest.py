from tests.fixtures.tuning import *  # noqa: F403
