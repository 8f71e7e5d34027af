import sys

from pytensor_compat.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
