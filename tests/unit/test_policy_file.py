import tomllib

import pytest

from jobtrail.events.errors import Invalid
from jobtrail.events.policy import Group, Partition, Policy
from jobtrail.jobfiles.policy import as_toml, differences, policy_of, read_policy, table_of

TEXT = """half_life = "12h"
[groups.physics]
quota = 10
[groups.physics.analysis]
share = 0.5
[partitions.short]
hosts = ["n[1-4]", "gpu1"]
max_time = "2h"
"""
POLICY = Policy(
    half_life_s=43_200,
    groups={"physics": Group(10), "physics.analysis": Group(share=0.5)},
    partitions={"short": Partition("n[1-4],gpu1", max_time_s=7200)},
)


@pytest.mark.parametrize("saved", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n").rstrip()])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (file := tmp_path / "pool.toml").write_bytes(saved.encode())
    assert read_policy(file) == POLICY


@pytest.mark.parametrize("defaults", [False, True])
def test_what_is_shown_can_be_applied(defaults):
    assert policy_of(tomllib.loads(as_toml(table_of(POLICY, defaults=defaults)))) == POLICY


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[groups.a]\nqouta = 1", "groups.a.qouta: there is no such key; did you mean quota?"),
        ('[groups."a.b"]\nquota = "many"', 'groups."a.b".quota: Expected `int`'),
        ("[groups.a]\nshare = nan", "groups.a.share: it must be a finite number"),
        ("lease = 300", "lease: the duration 300 has no unit"),
        ("[partitions.p]\nmax_time = '1h'", "partitions.p.hosts: it is missing"),
        ("groups = 3", "groups: it must be a table"),
        ("a = ", "Invalid value"),
        (
            "\nbackfill =\xa0true\n",
            "line 2, column 11 has a no-break space (U+00A0); type a plain space: 'backfill =\\xa0true'",
        ),
        ("#" * 300_000, "it is larger than the limit"),
    ],
)
def test_an_error_names_the_file_and_the_key(tmp_path, text, message):
    (file := tmp_path / "pool.toml").write_text(text)
    with pytest.raises(Invalid) as error:
        read_policy(file)
    assert str(error.value).startswith(f"{file}: {message}")


def test_differences_are_by_key():
    assert differences(POLICY, Policy(groups={"physics": Group(20, accept_surplus=False), "new": Group()})) == [
        '- groups."physics.analysis".share = 0.5',
        "+ groups.new = {}",
        "~ groups.physics.accept_surplus = true -> false",
        "~ groups.physics.quota = 10 -> 20",
        '~ half_life = "12h" -> "1d"',
        '- partitions.short.hosts = "n[1-4],gpu1"',
        '- partitions.short.max_time = "2h"',
    ]


def test_a_reservation_takes_moabs_flags_and_tomls_times():
    policy = policy_of(tomllib.loads('[reservations.r]\nstart = 22:00:00\nflags = ["IgnState", "ignore_jobs"]'))
    rule = policy.reservations["r"]
    assert (rule.start, rule.flags) == ("22:00:00", ("ignore_jobs", "ignore_state"))
    assert policy_of(tomllib.loads(as_toml(table_of(policy, defaults=True)))) == policy
