"""Show that this checkout gives the same bytes here, on Arm Linux under QEMU, and on Windows under Wine.

python -m scripts.platforms.compare windows                     every trial
python -m scripts.platforms.compare arm windows --trials pins   only the pinned fits

docs/reference/platforms.md says what must be installed.
"""

import functools
import json
import platform
import sys

from scripts.platforms import emulators
from scripts.platforms.trial import TRIALS


def answers(python: emulators.Python, trial: str) -> dict[str, str]:
    done = python.run("-m", "scripts.platforms.trial", trial, **emulators.PIPES)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}The trial of {trial} ended with status {done.returncode}.")
    return dict(map(json.loads, done.stdout.splitlines()))


@functools.cache
def native_answers(trial: str) -> dict[str, str]:
    return answers(emulators.native(), trial)


def main() -> None:
    parser = emulators.argument_parser(__doc__)
    parser.add_argument("platforms", nargs="+", choices=emulators.PLATFORMS)
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    options = parser.parse_args()

    same = []
    for name in options.platforms:
        python = emulators.python_for(name, options.folder)
        for trial in options.trials:
            print(f"\n{trial:44}{platform.machine():18}{name}", flush=True)
            found = answers(python, trial)
            for case, expected in native_answers(trial).items():
                same.append(found[case] == expected)
                print(f"{case:44}{expected:18}{found[case]:18}{'same' if same[-1] else 'DIFFERENT'}", flush=True)
    print(f"\n{sum(same)} of {len(same)} answers have the same bytes.")
    sys.exit(not all(same))


if __name__ == "__main__":
    main()
