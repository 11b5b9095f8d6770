"""What a supervisor of 0.1 runs to restart a part. It may outlive an upgrade of the package."""

import sys

from jobtrail.services.admin.local.parts import main

if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
