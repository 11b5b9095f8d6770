"""Entry points that released manuals and running supervisors call. The code is in `services.admin`."""
