from tests.fixtures.live_line import *  # noqa: F403
