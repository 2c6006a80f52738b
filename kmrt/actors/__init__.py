"""A small actor runtime on asyncio, in memory and over ZeroMQ."""
