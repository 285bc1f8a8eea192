"""`python -m crash_tf`, the same as `crash-tf`."""

import sys

from crash_tf.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
