from tests.cache.fixtures import *  # noqa: F403
