"""`jobtrail config import`."""

import tomllib

import pytest
from click.testing import CliRunner

from jobtrail.hosts import expanded
from jobtrail.jobfiles.policy import policy_of
from jobtrail.program import main

FIVE_GROUPS = """\
GROUP_NAMES = group_analysis, group_production, \\
              group_opport
GROUP_NAMES = $(GROUP_NAMES) group_legacy group_install
GROUP_QUOTA_group_analysis = 2477
GROUP_QUOTA_group_production = 1650
GROUP_QUOTA_group_opport = 200
GROUP_QUOTA_group_legacy = 20
GROUP_QUOTA_group_install = 1
GROUP_PRIO_FACTOR_group_analysis = 9
GROUP_PRIO_FACTOR_group_production = 10.0
GROUP_PRIO_FACTOR_group_opport = 500
GROUP_PRIO_FACTOR_group_legacy = 1000
GROUP_PRIO_FACTOR_group_install = 99
GROUP_AUTOREGROUP = TRUE
GROUP_DYNAMIC_MACH_CONSTRAINT = (Counted =!= False)
"""
NIGHTS = "SRCFG[nights] STARTTIME=20:00:00 ENDTIME=24:00:00 DAYS=MON,tue\nSRCFG[nights] USERLIST=ana HOSTLIST=n1\n"


@pytest.fixture
def run(tmp_path):
    def run(text):
        (tmp_path / "site.cfg").write_bytes(text.encode())
        return CliRunner().invoke(main, ["config", "import", str(tmp_path / "site.cfg")], catch_exceptions=False)

    return run


@pytest.fixture
def imported(run, rig):
    """Gives the TOML's table and the remarks, once the controller has taken the policy."""

    def imported(text):
        result = run(text)
        assert result.exit_code == 0, result.stderr
        remarks = [line.partition("site.cfg: ")[2] for line in result.stderr.splitlines()]
        assert [line[2:] for line in result.stdout.splitlines() if line.startswith("#")] == remarks
        policy = policy_of(table := tomllib.loads(result.stdout))
        rig.apply(**{name: getattr(policy, name) for name in policy.__struct_fields__})
        return table, "\n".join(remarks)

    return imported


def test_five_groups_get_their_rescaled_quotas(imported, rig):
    rig.join("big", 4252)
    rig.join("spare", 9, attributes={"Counted": "false"})
    _, remarks = imported(FIVE_GROUPS)
    rows = rig.standings().groups
    assert {row.name: (row.quota, row.priority_factor, f"{row.effective_quota:.6g}") for row in rows} == {
        "group_analysis": (2477, 9, "2422.31"),
        "group_production": (1650, 10, "1613.57"),
        "group_opport": (200, 500, "195.584"),
        "group_legacy": (20, 1000, "19.5584"),
        "group_install": (1, 99, "0.977921"),
    }
    assert all(row.accept_surplus for row in rows)
    assert remarks.startswith("line 14: GROUP_AUTOREGROUP becomes accept_surplus")


@pytest.mark.parametrize("clean", [FIVE_GROUPS, NIGHTS])
def test_a_file_as_an_editor_saves_it_reads_like_the_clean_one(run, clean):
    for saved in ("\ufeff" + clean, clean.replace("\n", "\r\n"), clean.rstrip()):
        assert run(saved).stdout == run(clean).stdout
    assert tomllib.loads(run(clean.lower()).stdout.lower()) == tomllib.loads(run(clean).stdout.lower())


def test_macros_conditionals_and_htcondors_defaults(imported):
    table, remarks = imported("""
        GROUP_NAMES = Physics.hep, physics, chem
        GROUP_QUOTA_PHYSICS = $(CORES) / 2
        CORES = 100
        if defined CORES
          GROUP_QUOTA_DYNAMIC_physics.hep = $(HEP:0.25)
        else
          GROUP_QUOTA_physics.hep = 1
        endif
        GROUP_QUOTA_chem = 1
        NEGOTIATOR.GROUP_QUOTA_chem = 10
        GROUP_ACCEPT_SURPLUS_physics.hep = true
        GROUP_PRIO_FACTOR_chem = 5
        PRIORITY_HALFLIFE = 2 * 3600
    """)
    assert table == {
        "half_life": "2h",
        "groups": {
            "physics": {"quota": 50, "accept_surplus": False, "priority_factor": 1000},
            "physics.hep": {"share": 0.25, "priority_factor": 1000},
            "chem": {"quota": 10, "accept_surplus": False, "priority_factor": 5},
        },
    }
    assert remarks == ""


def test_what_a_pool_would_refuse_is_changed_or_left_out_and_listed(imported, tmp_path):
    table, remarks = imported(f"""\
        GROUP_NAMES = top top.a top.b idle idle.c lost.child over
        GROUP_QUOTA_top.a = 2.6
        GROUP_QUOTA_DYNAMIC_top.a = 0.5
        GROUP_QUOTA_top.b = 4
        GROUP_QUOTA_DYNAMIC_idle.c = 0.5
        GROUP_QUOTA_DYNAMIC_over = 30
        GROUP_QUOTA_typo = 3
        GROUP_SORT_EXPR = 1
        use ROLE : CentralManager
        include command : touch {tmp_path}/ran
        GROUP_PRIO_FACTOR_top = $(UNKNOWN)
    """)
    assert table["groups"] == {
        "top": {"quota": 7, "accept_surplus": False},
        "top.a": {"quota": 3, "accept_surplus": False},
        "top.b": {"quota": 4, "accept_surplus": False},
        "idle": {"members": []},
        "idle.c": {"members": []},
    }
    for remark in (
        "top has no quota, so it gets the sum",
        "idle has no quota and no surplus",
        "the group lost.child is not carried over",
        "the group over is not carried over",
        "line 2: GROUP_QUOTA_top.a = 2.6 is rounded",
        "line 3: GROUP_QUOTA_DYNAMIC_top.a is not",
        "line 5: GROUP_QUOTA_DYNAMIC_idle.c is not",
        "line 7: GROUP_QUOTA_typo is not carried over: its group is not in GROUP_NAMES",
        "line 8: GROUP_SORT_EXPR is not",
        "line 9: `use ROLE",
        "line 10: `include",
        "line 11: $(UNKNOWN) is not defined",
    ):
        assert remark in remarks
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("attributes", "rule"),
    [
        (
            "STARTTIME=8:00:00 ENDTIME=17:30:15 DAYS=MON,FRI",
            {"start": "08:00", "end": "17:30:15", "days": ["Mon", "Fri"]},
        ),
        ("STARTTIME=0 ENDTIME=24:00:00 DAYS=ALL TASKCOUNT=0 HOSTLIST=ALL RESOURCES=PROCS:-1", {}),
        (
            "PERIOD=WEEK STARTTIME=1:08:00:00 \\\n ENDTIME=5:17:00:00 # office hours",
            {"period": "week", "start": "Mon 08:00", "end": "Fri 17:00"},
        ),
        ("PERIOD = INFINITY ACCESS=SHARED", {"period": "infinity", "flags": ["ignore_reservations"]}),
        ("RESOURCES=PROCS=2;MEM=512 TASKCOUNT=3", {"cpus_per_task": 2, "memory_per_task": "512M", "tasks": 3}),
        (
            "USERLIST=ana+,ben\nsrcfg[r] userlist=cy ACCOUNTLIST=optics",
            {"users": ["ana", "ben", "cy"], "groups": ["optics"]},
        ),
    ],
)
def test_standing_reservations(imported, attributes, rule):
    assert imported(f"SRCFG[r] {attributes}\n")[0] == {"reservations": {"r": rule}}


@pytest.mark.parametrize(
    ("written", "hosts"),
    [
        ("n1[1-3],n2[0-1]", "n11 n12 n13 n20 n21"),
        ("^n1$|^n[135-6]0$", "n1 n10 n30 n50 n60"),
        ("n[0-1][1-2]", "n01 n02 n11 n12"),
        ("r:n[08-10,12]", "n08 n09 n10 n12"),
        ("n[9-11],a\\.example", "n9 n10 n11 a.example"),
    ],
)
def test_host_expressions_become_exact_lists(imported, written, hosts):
    assert expanded(imported(f"SRCFG[r] HOSTLIST={written}")[0]["reservations"]["r"]["hosts"]) == {*hosts.split()}


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [
        ("HOSTLIST=gpu.*", "'gpu.*' cannot be listed"),
        ("HOSTLIST=a[1-40000],b[1-40000]", "over the limit"),
        ("NODEFEATURES=bigmem", "NODEFEATURES"),
        ("CLASSLIST=debug", "CLASSLIST"),
        ("USERLIST=ana TIMELIMIT=1:00:00*", "TIMELIMIT"),
        ("USERLIST=!ben", "'!ben'"),
        ("PERIOD=MONTH", "PERIOD: 'MONTH'"),
        ("STARTTIME=2:00:00:00", "do not fit in a day"),
        ("DEPTH=500", "depth"),
        ("DISABLE=TRUE", "disabled"),
        ("whenever", "'whenever'"),
    ],
)
def test_a_rule_that_would_mean_something_else_is_left_out_whole(imported, attribute, cause):
    table, remarks = imported(f"{NIGHTS}SRCFG[odd] {attribute}\n")
    assert list(table["reservations"]) == ["nights"]
    assert cause in remarks.partition("line 3: SRCFG[odd] is not carried over: ")[2]


def test_lesser_attributes_and_other_lines_are_listed_without_their_values(imported):
    table, remarks = imported(
        "CLIENTCFG[RM:a] KEY=secret\nSRCFG[r] USERLIST=ana QOSLIST=high FLAGS=SPACEFLEX,IGNSTATE RESOURCES=SWAP:1\n"
        'SRCFG[r] TRIGGER=EType=start,Action="run DEPTH=9"\n'
    )
    assert table["reservations"]["r"] == {"users": ["ana"], "flags": ["ignore_state"]}
    for what in ("line 1: CLIENTCFG[RM:a]", "QOSLIST", "FLAGS=SPACEFLEX", "RESOURCES=SWAP", "line 3: SRCFG[r] TRIGGER"):
        assert f"{what} is not carried over" in remarks
    assert "timezone" in remarks
    assert "secret" not in remarks


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "neither"),
        ("GROUP_NAMES = a # the only one", "line 1: GROUP_NAMES: names take no quotes, and a comment"),
        (FIVE_GROUPS + NIGHTS, "both"),
        ("GROUP_NAMES = a\nGROUP_QUOTA_a = many", "line 2: GROUP_QUOTA_a: 'many' is not a number"),
        ("GROUP_NAMES = $(A)\nA = $(GROUP_NAMES)", "by way of itself"),
        (NIGHTS.encode("utf-16-le").decode(), "UTF-8"),
    ],
)
def test_a_bad_file_prints_no_policy(run, text, cause):
    result = run(text)
    assert (result.exit_code != 0, result.stdout) == (True, "")
    assert cause in result.stderr
