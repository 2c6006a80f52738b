"""Run Python on Arm Linux under QEMU, or on Windows under Wine, with kmrt from this checkout.

python -m scripts.platforms.run arm -m pytest --timeout 0 tests/kernels
python -m scripts.platforms.run windows -m kmrt --help
"""

import argparse
import sys

from scripts.platforms import emulators


def main() -> None:
    parser = emulators.argument_parser(__doc__)
    parser.add_argument("platform", choices=emulators.PLATFORMS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for Python")
    options = parser.parse_args()
    sys.exit(emulators.python_for(options.platform, options.folder).run(*options.arguments).returncode)


if __name__ == "__main__":
    main()
