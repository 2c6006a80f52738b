"""What is on the screen of a dashboard under test."""

import asyncio


def text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(app, *wanted, timeout_s=60):
    """Wait until all of these texts are on the screen together, and return the screen."""
    try:
        async with asyncio.timeout(timeout_s):
            while not all(part in text(app) for part in wanted):
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise AssertionError(f"{wanted} never appeared on:\n{text(app)}") from app.failure
    return text(app)
