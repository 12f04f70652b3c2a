from tests.fixtures.feeds import *  # noqa: F403
