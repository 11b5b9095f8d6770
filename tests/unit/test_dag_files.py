"""The reader of DAG files."""

import hashlib
import itertools
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobtrail.events import dags, limits
from jobtrail.events.dags import StepRow
from jobtrail.events.ids import JobId
from jobtrail.events.spec import JobSpec
from jobtrail.jobfiles import dagman, htcondor
from jobtrail.jobfiles.dagman import barriers
from jobtrail.jobfiles.dagman.model import Graph, Link, Node
from jobtrail.jobfiles.formats import read_job_file
from jobtrail.jobfiles.htcondor.places import Place
from jobtrail.jobfiles.model import BadJobFile
from tests.support.submit_files import folder  # noqa: F401

LATE = {name: f"<{name}>" for name in dags.LATE_PLACEHOLDERS}


class Job(NamedTuple):
    step: StepRow
    spec: JobSpec
    has_environment: bool
    hold: bool

    @property
    def words(self):
        return " ".join(self.spec.argv[1:])


def read(text, submit="arguments = $(JOB) $(x:)", **files):
    """`submit` is the middle of a.sub, and each of `files` is a DAG file."""
    Path("a.sub").write_text(f"executable = run.sh\n{submit}\n" + "queue\n" * ("queue" not in submit))
    for name, content in {"flow": text, **files}.items():
        Path(f"{name}.dag").write_text(content)
    return dagman.read("flow.dag")


def jobs(file):
    command, parts = file.command, {}
    for part in command.parts:
        for first, _, last in (item.partition("-") for item in part.array.split(",")):
            parts.update(dict.fromkeys(range(int(first), int(last or first) + 1), part))
    found = []
    for index, row in enumerate(command.sweep.rows):
        part = parts.get(index, command)
        spec = part.spec.filled(JobId(7, index), dict(zip(command.sweep.columns, row, strict=True)) | LATE)
        found.append(Job(StepRow.of(row), spec, getattr(part, "has_environment", True), part.hold))
    return found


def named(file):
    return {job.spec.name: job for job in jobs(file)}


def edges(steps):
    return {(a.name, b.name) for a in steps for b in steps if set(a.before) & set(b.after)}


def order(file):
    return sorted(f"{parent}>{child}" for parent, child in edges([job.step for job in jobs(file)]))


def nodes(*values):
    return "".join(f'JOB n{at} a.sub\nVARS n{at} x="{value}"\n' for at, value in enumerate(values))


def test_statements_come_in_any_order_and_letter_case(tmp_path):
    file = read(
        "# A diamond\r\nparent B C \\\r\n"
        ' Child D\r\nVars B x = "1"\nPARENT A CHILD B C\n\tJob D a.sub\nnode C a.sub\nJOB B a.sub\nJOB A a.sub'
    )
    assert order(file) == ["A>B", "A>C", "B>D", "C>D"]
    assert {name: job.words for name, job in named(file).items()} == {"A": "A", "B": "B 1", "C": "C", "D": "D"}
    assert (file.command.dag.path, file.notes) == (str(tmp_path / "flow.dag"), [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "flow.dag: there is nothing to run"),
        ("JOB A a.sub DONE", "nothing to run"),
        ("JOB A a.sub\nDot a.dot", "line 2: DOT is not supported"),
        ("JOBS A a.sub", "line 1: 'JOBS' is not a statement"),
        ("JOB A", "write `JOB name file"),
        ("JOB A a.sub # first", "a comment needs a line of its own"),
        ("JOB A a.sub\nJOB A a.sub", "line 2: there is a node A already, on line 1"),
        ("JOB child a.sub", "child is a keyword"),
        (f"JOB {'n' * 300} a.sub", "longer than 256"),
        ("JOB A a.sub\nPARENT A CHILD a", "no node a; names keep their letter case, as in A"),
        ("JOB A a.sub\nPARENT A CHILD", "write `PARENT"),
        ("JOB A a.sub\nVARS A x=1", "'x=1' is not name=\"value\""),
        ('JOB A a.sub\nVARS A x="1', "is not name="),
        ('JOB A a.sub\nVARS A Queue_n="1"', "cannot begin with `queue`"),
        ("JOB A a.sub\nRETRY A many", "'many' is not a whole number from 0 to 1,000"),
        ("JOB A a.sub\nMAXJOBS c 0", "from 1 to"),
        ("JOB A a.sub\nSCRIPT DEFER 1 2 PRE A run.sh", "SCRIPT DEFER is not supported"),
        ("JOB A a.sub\nSCRIPT HOLD A run.sh", "SCRIPT HOLD is not supported"),
        ("JOB A a.sub\nSCRIPT PRE A", "write `SCRIPT"),
        ("FINAL A a.sub\nFINAL B a.sub", "line 2: a DAG has one FINAL node, and that is A"),
        ("FINAL A a.sub\nRETRY A 1", "A is the FINAL node"),
        ("FINAL A a.sub\nJOB B a.sub\nPARENT B CHILD A", "line 3: A is the FINAL node"),
        ("JOB A {\nexecutable = run.sh", "no line } ends"),
        ("JOB A {\nexecutable = run.sh\nrequest_cpus = x\n}", "node A: flow.dag, line 3: request_cpus"),
        ("JOB A later.sub", "no file later.sub for the node A. A file that an earlier node or a PRE script writes"),
        ("SUBDAG EXTERNAL A later.dag", "no file later.dag for the sub-DAG A"),
        ("SUBDAG A inner.dag", "write `SUBDAG EXTERNAL"),
        ("SPLICE S flow.dag", "S puts flow.dag inside itself"),
        ("SPLICE S inner.dag\nRETRY S 1", "S is a splice"),
        ("SPLICE S inner.dag\nJOB S+X a.sub", "two nodes S+X"),
        ("SPLICE S final.dag", "final.dag, line 1: FINAL is not supported in a splice"),
        ("SUBDAG EXTERNAL S aborts.dag", "ABORT-DAG-ON of X is not supported in a sub-DAG"),
        ("SUBDAG EXTERNAL S inner.dag\nSCRIPT POST S run.sh", "SCRIPT POST of the sub-DAG S is not supported"),
        ("SUBDAG EXTERNAL S inner.dag\nRETRY S 1 UNLESS-EXIT 2", "UNLESS-EXIT of the sub-DAG S"),
        ("SUBDAG EXTERNAL S inner.dag\nCATEGORY S c\nMAXJOBS c 1", "MAXJOBS cannot count the sub-DAG S"),
        ('SUBDAG EXTERNAL S inner.dag\nVARS S x="1"', "VARS of the sub-DAG S"),
        ("JOB A a.sub\nPARENT A CHILD A", "in a cycle: A -> A"),
        (
            "".join(f"JOB {name} a.sub\n" for name in "ZABCY")
            + "PARENT C CHILD Z A\nPARENT Y A CHILD B\nPARENT B CHILD C",
            "line 8: these nodes wait for each other in a cycle: A -> B -> C -> A",
        ),
        ("JOB A a.sub\0", "not text in UTF-8"),
    ],
)
def test_what_is_refused(text, message):
    with pytest.raises(BadJobFile) as refusal:
        read(text, inner="JOB X a.sub", final="FINAL X a.sub", aborts="JOB X a.sub\nABORT-DAG-ON X 1")
    assert message in str(refusal.value)


@pytest.mark.parametrize("leaf", ["JOB A a.sub", ""])
def test_splices_that_blow_up_are_refused_before_they_are_made(leaf):
    files = {f"d{depth}": f"SPLICE a d{depth + 1}.dag\nSPLICE b d{depth + 1}.dag" for depth in range(40)}
    with pytest.raises(BadJobFile, match="more than the limit of 500,000 nodes"):
        read("SPLICE top d0.dag", d40=leaf, **files)


def test_a_dag_that_does_not_fit_one_command_is_refused(monkeypatch):
    with pytest.raises(BadJobFile, match="9,000,000 jobs, which are too many"):
        read("JOB A a.sub", "queue 9000000")
    monkeypatch.setattr(limits, "PARTS", 3)
    with pytest.raises(BadJobFile, match=r"at most 3 kinds of job.*what a\.sub computes with"):
        read(nodes(1, 2, 3, 4), "request_memory = $(x)")
    monkeypatch.setattr(limits, "COMMAND_BYTES", 500)
    with pytest.raises(BadJobFile, match="the limit of a submission is 500"):
        read(nodes("a" * 300, "b" * 300))


VALUES = (
    "a", "b.txt", "", "two words", "other words", " padded ", "/abs/c", "/abs/d", "/dev/null", "e,f", "g,h", "k=v",
    "'one arg'", "'its arg'", "{index}", "{v1}", "{{x}}", "{y}", "{{z}}", "${HOME}", "{dag.step}", "$(y)-1", "$(y)-2",
    "$(z)-3", "$Fn(y)", "$Fx(y)", "é", "a;b=c", "d;e=f",
)  # fmt: skip


@pytest.mark.parametrize(
    "submit",
    [
        "arguments = -i $(x) pre$(x)post",
        'arguments = "-i $(x)"',
        "arguments = $(x:default) $Fn(x) $SUBSTR(x,1)",
        "if defined x\narguments = yes\nelse\narguments = no\nendif",
        "output = out/$(x).out\nerror = $(x).err\ninput = $(x)",
        "environment = A=$(x)",
        "transfer_input_files = $(x)\ninput = /dev/null",
        "description = $(x)",
    ],
)
def test_a_node_that_shares_its_spec_runs_what_the_file_alone_would(submit):
    submit = f"y = why.1\nz = zed\n{submit}"
    found = named(read(nodes(*VALUES), submit))
    for at, value in enumerate(VALUES):
        text = Path("a.sub").read_text()
        alone = htcondor.read(f"x = $(none:){value}$(none:)\n{text}", "a.sub")
        ours, theirs = found[f"n{at}"].spec, alone.command.spec.filled(JobId(7, 0), {})
        for field in ("argv", "cwd", "output", "error", "input", "transfer", "attributes"):
            assert getattr(ours, field) == getattr(theirs, field), value
        assert ours.variables == theirs.variables | alone.env


def test_nodes_that_differ_in_text_have_one_spec_and_only_the_columns_that_they_need():
    text = "".join(f'JOB n{n} a.sub\nVARS n{n} x="--in f{n} --fast" me="n{n}" unused="{n}"\n' for n in range(3))
    command = read(text, "arguments = $(x) $(JOB)\noutput = $(me).out\nlog = $(me).log\ninitialdir = $(me)").command
    assert command.parts == ()
    assert command.spec.argv[1:] == ("--in", "{v1}", "--fast", "{dag.step}")
    assert command.sweep.rows == [(f"n{n}", "", "", f"f{n}") for n in range(3)]


def test_a_variable_that_reaches_anything_else_gives_a_spec_for_each_value():
    text = "".join(f'JOB n{n} a.sub\nVARS n{n} x="{n}" mb="{100 + n % 2}"\n' for n in range(6))
    file = read(text, "arguments = $(x)\nrequest_memory = $(mb)")
    assert [part.array for part in file.command.parts] == ["3-5"]
    assert {job.words: job.spec.resources["memory_mib"] for job in jobs(file)} == {
        str(n): 100 + n % 2 for n in range(6)
    }


def test_an_error_names_the_node_whose_value_is_wrong():
    with pytest.raises(BadJobFile, match=r"node n1: a\.sub, line 2: request_cpus: 'lots'"):
        read(nodes(1, "lots"), "request_cpus = $(x)")
    with pytest.raises(BadJobFile, match=r"node n0: a\.sub, line 2: environment: 'a' is not NAME=value"):
        read(nodes("a", "b"), "environment = $(x)")


def test_braces_around_a_variable_stay_text():
    assert [job.words for job in jobs(read(nodes("a", "b"), "arguments = {$(x)} {'k':$(x)}"))] == [
        "{a} {'k':a}",
        "{b} {'k':b}",
    ]


def test_each_node_draws_by_itself():
    assert len({job.words for job in jobs(read(nodes(*"abc"), "arguments = $RANDOM_INTEGER(0,1000000000000)"))}) == 3


def test_vars():
    file = read(
        r"""
        JOB A a.sub
        JOB B a.sub
        VARS A x="lost"
        VARS ALL_NODES x="all" y="before"
        VARS B X="\\\"q\\\" a\b $(JOB)" +Site="\"here\""
        VARS B APPEND y="after"
        """,
        "y = file\narguments = $(x) $(y)",
    )
    found = named(file)
    assert (found["A"].words, found["B"].words) == ("all file", r'"q" a\b B after')
    assert found["B"].spec.attributes == {"Site": '"here"'}


def test_process_counts_within_a_node_and_cluster_tells_nodes_apart():
    found = jobs(read(nodes("a", "b"), "arguments = $(x) $(Cluster).$(Process) $(DAGManJobId)\nqueue 2"))
    assert [job.words for job in found] == ["a 7000000.0 7", "a 7000000.1 7", "b 7000001.0 7", "b 7000001.1 7"]


def test_the_jobs_of_a_node_are_consecutive_though_they_differ():
    found = jobs(read(nodes("a", "b"), "arguments = $(x) $(Item)\n+N = $(Process)\nhold = $(Row)\nqueue in (p, q)"))
    assert [(job.words, job.spec.attributes["N"], job.hold) for job in found] == [
        ("a p", "0", False), ("a q", "1", True), ("b p", "0", False), ("b q", "1", True),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("more", "submit", "own", "of_step"),
    [
        ("", "", 3, 0),
        ("UNLESS-EXIT 2", "", 0, 3),
        ("\nSCRIPT POST A run.sh", "", 0, 3),
        ("\nABORT-DAG-ON A 4", "", 0, 3),
        ("", "output = $(RETRY).out", 0, 3),
        ("", "queue 2", 0, 3),
        ("", "max_retries = 5", 5, 3),
    ],
)
def test_a_job_retries_itself_where_that_is_the_same(more, submit, own, of_step):
    spec = named(read(f"JOB A a.sub\nRETRY A 3 {more}", submit))["A"].spec
    assert (spec.retries, spec.step.retries) == (own, of_step)


def test_a_late_value_cannot_be_computed_with():
    submit = "request_memory = 100 * ($(RETRY) + 1)"
    assert read("JOB A a.sub", submit).command.spec.resources["memory_mib"] == 100
    with pytest.raises(BadJobFile, match=r"a\.sub computes with \$\(RETRY\).*retry_request_memory"):
        read("JOB A a.sub\nRETRY A 1", submit)


def test_terms():
    text = "JOB A a.sub\nJOB B a.sub\nFINAL F a.sub\nCATEGORY ALL_NODES c\nMAXJOBS c 2\nPRIORITY A -4\n"
    found = named(read(f"{text}ABORT-DAG-ON A 3\nABORT-DAG-ON B 3 RETURN 0", "priority = 9\narguments = $(DAG_STATUS)"))
    a, b, final = (found[name].spec for name in "ABF")
    assert (a.priority, a.step.category, a.step.category_most, a.step.abort_on, a.step.abort_with) == (-4, "c", 2, 3, 3)
    assert (b.priority, b.step.abort_with) == (9, 0)
    assert (final.step.is_final, final.step.category, final.argv[1]) == (True, "", "<dag.status>")


def test_scripts(tmp_path):
    macros = "$JOB $node $RETRY $MAX_RETRIES $RETURN $JOBID $PRE_SCRIPT_RETURN $DAG_STATUS $FAILED_COUNT x=$JOB {id}"
    text = "JOB A a.sub\nJOB B ../a.sub DIR data NOOP\nRETRY A 2\nPARENT A CHILD B\n"
    file = read(f"{text}SCRIPT PRE A run.sh {macros}\nSCRIPT POST ALL_NODES run.sh {macros}")
    found, end = named(file), "<dag.status> <dag.failed> x=$JOB {id}"
    assert found["A.pre"].words == f"A A <dag.retry> 2 $RETURN $JOBID $PRE_SCRIPT_RETURN {end}"
    assert found["A.post"].words == f"A A <dag.retry> 2 <dag.return> <dag.job> 0 {end}"
    assert found["B.post"].words == f"B B <dag.retry> 0 <dag.return> <dag.job> -1 {end}"
    post = found["B.post"]
    assert (post.spec.cwd, post.spec.argv[0]) == (f"{tmp_path}/data", f"{tmp_path}/data/run.sh")
    assert (post.step, post.spec.step.role) == (found["B"].step, "post")
    assert {name for name, job in found.items() if job.has_environment} == {"A.pre", "A.post", "B.post"}
    assert file.inherit_env
    assert ["data/run.sh is missing" in note for note in file.notes] == [True]


def test_the_environment(monkeypatch):
    monkeypatch.setenv("WANTED", "yes")
    file = read("JOB A a.sub", "environment = A=1")
    assert (file.env, file.inherit_env, file.command.spec.variables) == ({}, False, {"A": "1"})
    file = read(nodes("false", "WANTED"), "getenv = $(x)")
    assert (file.env, file.inherit_env) == ({"WANTED": "yes"}, False)
    assert [job.has_environment for job in jobs(file)] == [False, True]
    assert "share one environment" in read(nodes("true", "WANTED"), "getenv = $(x)").notes[0]


def test_a_node_that_runs_later_is_checked_against_its_file_and_may_lack_its_program(tmp_path):
    Path("b.sub").write_bytes(b"executable = built\r\ninitialdir = made\r\nqueue\r\n")
    found = named(read("JOB A a.sub\nJOB B b.sub\nPARENT A CHILD B"))
    terms = found["B"].spec.step
    assert (terms.source, found["A"].spec.step.source) == (str(tmp_path / "b.sub"), "")
    assert terms.source_sha256 == hashlib.sha256(Path("b.sub").read_bytes()).hexdigest()
    with pytest.raises(BadJobFile, match="there is no folder"):
        read("JOB B b.sub")


def test_a_nodes_files_are_found_in_its_folder(tmp_path):
    Path("data/more.txt").write_text("executable = a.dat")
    Path("data/b.sub").write_text("include : more.txt\narguments = $(Item)\nqueue matching *.dat")
    found = jobs(read("JOB A b.sub DIR data"))
    assert [job.spec.argv for job in found] == [(f"{tmp_path}/data/a.dat", name) for name in ("a.dat", "b.dat")]
    assert found[0].spec.cwd == f"{tmp_path}/data"


def test_descriptions_in_the_dag_file():
    body = "{\n executable = run.sh\n arguments = $(JOB) {}\n}\n"
    file = read(f"JOB A {body}JOB B shared\nJOB C shared\nSUBMIT-DESCRIPTION shared {body}")
    assert [job.words for job in jobs(file)] == ["A {}", "B {}", "C {}"]
    assert (len(file.command.parts), file.notes) == (1, [])


def test_a_node_that_is_done_is_left_out():
    file = read("JOB A gone.sub DONE\nJOB B a.sub\nJOB C a.sub\nPARENT A CHILD B\nPARENT A B CHILD C")
    assert (sorted(named(file)), order(file)) == (["B", "C"], ["B>C"])


def test_splices():
    file = read(
        "JOB A a.sub\nSPLICE S mid.dag\nSPLICE E empty.dag\nPARENT A CHILD S\nPARENT S CHILD E\nMAXJOBS +all 2\n"
        "MAXJOBS S+T+own 5",
        mid="JOB M a.sub\nSPLICE T inner.dag\nCATEGORY M +all",
        inner="JOB X a.sub\nJOB Y a.sub\nPARENT X CHILD Y\nCATEGORY X own\nMAXJOBS own 1",
        empty="",
    )
    assert order(file) == ["A>S+M", "A>S+T+X", "S+M>E", "S+T+X>S+T+Y", "S+T+Y>E"]
    found = named(file)
    assert found["S+T+X"].words == "S+T+X"
    assert [found[name].spec.step.category_most for name in ("S+M", "S+T+X")] == [2, 5]


def test_sub_dags(tmp_path):
    file = read(
        "SUBDAG EXTERNAL U ../inner.dag DIR data\nJOB Z a.sub\nPARENT U CHILD Z\nRETRY U 2\nPRIORITY U 100\n"
        'SCRIPT PRE U ../run.sh\nVARS ALL_NODES x="outer"\nMAXJOBS +c 1',
        inner="JOB X ../a.sub\nJOB Y ../a.sub\nPARENT X CHILD Y\nRETRY Y 1\nPRIORITY Y 10\nCATEGORY X +c",
    )
    assert order(file) == ["U+X>U+Y", "U+Y>Z", "U>U+X"]
    found = named(file)
    x, y = found["U+X"], found["U+Y"]
    assert (x.words, x.spec.retries, x.spec.priority, x.spec.step.category_most) == ("X", 2, 100, None)
    assert (y.spec.retries, y.spec.priority, y.spec.cwd) == (5, 110, f"{tmp_path}/data")
    assert found["U"].spec.step.source.endswith("inner.dag")
    assert found["U.pre"].step == found["U"].step


def graph_of(size, links):
    return Graph([Node(str(at), "job", Place(""), "") for at in range(size)], [Link(*link) for link in links])


_SIDE = st.lists(st.integers(0, 5), min_size=1, max_size=3).map(tuple)


@given(st.lists(st.tuples(_SIDE, _SIDE), max_size=12), st.sampled_from([1, 2, 1000]))
def test_barriers_give_the_same_order_as_the_links(links, most):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(barriers, "_MOST_OF_A_STEP", most)
        steps = barriers.step_rows(graph_of(6, links))
    assert edges(steps) == {(str(a), str(b)) for link in links for a, b in itertools.product(*link)}


@pytest.mark.parametrize(
    "links_of",
    [
        lambda n: [((0,), (n,)), ((n,), (1,))],
        lambda n: [((n,), (n + 1,)), ((n,), (1,)), ((0,), (n + 1,))],
        lambda n: [((0, n), (n + 1, 1))],
    ],
)
def test_no_step_of_a_wide_dag_has_many_barriers(links_of):
    steps = barriers.step_rows(graph_of(6000, [link for n in range(2, 6000, 2) for link in links_of(n)]))
    assert max(len(step.after) + len(step.before) for step in steps) <= 3


@pytest.mark.parametrize(
    ("name", "text", "is_dag"),
    [
        ("FLOW.DAG", "PRIORITY A 1\nJOB A {\nexecutable = run.sh\n}", True),
        ("flow.txt", "\ufeff# one\r\n\r\n  job A {\r\nexecutable = run.sh\r\n}", True),
        ("flow", "SCRIPT PRE A run.sh\nJOB A none NOOP", True),
        ("tool.dag", "#!/bin/sh\nnode a.js b", False),
        ("tool", "node app.js input\n", False),
        ("tool", "script -c ls out\n", False),
        ("job.sub", "job = a b\nexecutable = run.sh\nqueue", False),
    ],
)
def test_a_dag_file_is_known_by_its_name_or_its_content(name, text, is_dag):
    Path(name).write_text(text)
    file = read_job_file(Path(name), ())
    assert bool(file and file.command.dag) == is_dag


def test_a_dag_file_may_be_larger_than_a_script_and_takes_no_arguments():
    Path("big.dag").write_text(f"#{' ' * limits.SCRIPT_BYTES}\nJOB A none NOOP")
    assert len(read_job_file(Path("big.dag"), ()).command.sweep.rows) == 1
    with pytest.raises(BadJobFile, match="takes no arguments"):
        read_job_file(Path("big.dag"), ("x=1",))
