from tests.fixtures.feeds import *  # noqa: F403
from tests.fixtures.large_files import *  # noqa: F403
