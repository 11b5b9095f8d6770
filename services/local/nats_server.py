"""`python -m jobtrail.services.local.nats_server [FOLDER]` provides a nats-server that can sync each write."""

from jobtrail.services.admin.bus.nats_server import main

if __name__ == "__main__":
    main()
