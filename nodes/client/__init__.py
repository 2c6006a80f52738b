"""A client submits a job and receives its output.

Start at `client`. `observer` follows the active master's events, and `request` asks one master one question.
"""
