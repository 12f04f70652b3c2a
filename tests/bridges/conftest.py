from tests.fixtures.live_line import *  # noqa: F403
from tests.fixtures.plant_servers import *  # noqa: F403
