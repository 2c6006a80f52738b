"""Run one trial with this Python, and print each answer as a line of JSON. It needs no emulator.

python -m scripts.platforms.trial pins|features|commands
"""

import json
import sys

from scripts.platforms import commands, fits

TRIALS = {"pins": fits.pins, "features": fits.features, "commands": commands.answers}

if __name__ == "__main__":
    for answer in TRIALS[sys.argv[1]]():
        print(json.dumps(answer), flush=True)
