"""`jobtrail`, and `python -m jobtrail`."""

from jobtrail._startup import fill_closed_streams, spare_the_collector, undo_locale_coercion


def run() -> None:
    spare_the_collector()
    fill_closed_streams()
    undo_locale_coercion()
    from jobtrail.program import main

    main(prog_name="jobtrail")


if __name__ == "__main__":
    run()
