import asyncio
import signal
import sys

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A suite started in the background inherits an ignored SIGINT, and would pass that on to the commands it interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

if sys.platform == "win32":  # tests that run actors on pytest's own loop need a selector, as a host's loop has
    asyncio.set_event_loop_policy(asyncio.WindowsSelectorEventLoopPolicy())
