"""The language of submit files: macros, conditionals and queue statements."""

import io
import json
from pathlib import Path

import pytest

from jobtrail.events import limits
from jobtrail.jobfiles import htcondor
from jobtrail.jobfiles.formats import read_job_file
from jobtrail.jobfiles.model import BadJobFile
from tests.support.submit_files import folder, jobs, read, words  # noqa: F401

CASES = Path(__file__).parents[3] / "shared" / "cases" / "jobfiles"
MACROS = 'path = /x/y/z.tar.gz\nn = 3*4\nr = 2.7\nlist = p, q,r\none = 1\nx1 = X\nempty =\n+Id = "a.b"\n'
FIELDS = "arguments = [$(a:)][$(b:)][$(Item)] $(ItemIndex) $(Step)\n"


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(ONE) $(x$(one)) $(no:$(n)) $(empty:else) $(DOLLAR)(n)", "1 X 3*4 else $(n)"),
        ("$(date +%s) $HOME $FOO(a) $int(n) $(n", "$(date +%s) $HOME $FOO(a) $int(n) $(n"),
        ("$(JobId) $(Row) $(Step) $(SUBMIT_FILE)", "7.0 0 0 job.sub"),
        ("$INT(n) $INT(n,%04d) $INT(n,%x) $INT(r) $INT(2+3) $INT(Cluster)", "12 0012 c 2 5 7"),
        ("$REAL(n) $REAL(n,%.2f) $REAL(r) $EVAL(n) $STRING(MY.Id,<%s>)", "12 12.00 2.7 12 <a.b>"),
        ("$SUBSTR(path,2) $SUBSTR(path,-2) $SUBSTR(path,1,3) $SUBSTR(path,1,-3)", "/y/z.tar.gz gz x/y x/y/z.tar"),
        ("$CHOICE(1,a,b,c) $CHOICE(Process,list) $CHOICE(one,list)", "b p q"),
        ("$RANDOM_CHOICE(a,a) $RANDOM_INTEGER(4,8,5)", "a 4"),
        ("$ENV(COLOUR) $ENV(NO_SUCH) $ENV(NO_SUCH:else)", "red UNDEFINED else"),
        ("$Fp(path) $Fd(path) $Fdd(path) $Fdb(path) $Fpb(path)", "/x/y/ y/ x/y/ y /x/y"),
        ("$Fn(path) $Fx(path) $Fxb(path) $Fnx(path) $Fdx(path)", "z.tar .gz gz z.tar.gz y/z.tar.gz"),
        ("$F(MY.Id) $Fqa(one) $BASENAME(path,.tar.gz) $DIRNAME(path)", "a.b '1' z /x/y/"),
        ("$$([$(Process) + 1]) $$(Cpus) $$([strcat(Id, ProcId)])", "1 1 a.b0"),
        ("{index} ${id} {$(Process)} $(DOLLAR)$(Process) {a:$(Cluster)}", "{index} ${id} {0} $0 {a:7}"),
    ],
)
def test_macros(text, expanded, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    assert words(f"{MACROS}arguments = {text}\nqueue") == [expanded]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("arguments = $(a)\na = 1\nqueue\na = $(a) 2\nqueue", ["1", "1 2"]),
        ("a = $(a:first) second\narguments = $(a)\nqueue", ["first second"]),
        ("process = ttbar\narguments = $(Process) $(ProcId)\nqueue", ["ttbar 0"]),
        ("n = 2\nv$(n) = x\narguments = $(v2)\nqueue", ["x"]),
        ("arguments = a\\\n  b \\ \n# c \\\n d\nqueue", ["ab d"]),
        ("# comment \\\narguments = a\nqueue", ["a"]),
        ("arguments @=end\na\n  b\n@end\nqueue", ["a b"]),
        ("include : more.txt\ninclude ifexist : none\narguments = $(x)\nqueue", ["included"]),
        ("include command : echo arguments = 3\nqueue", ["3"]),
        ("if 0\nif 1\nqueue 5\nelse\nqueue a in (\nendif\n)\nendif\nelif 1\nargs = b\nelse\nargs = c\nendif", ["b"]),
        ("arguments = $(Step) $(Process)\nqueue 2\nqueue 0\nqueue 2", ["0 0", "1 1", "0 2", "1 3"]),
        ("a = kept\narguments = $(a)\nqueue a in x\nqueue", ["x", "kept"]),
        ("n = $(Process) / 2\narguments = $INT(n)\nqueue 4", ["0", "0", "1", "1"]),
    ],
)  # fmt: skip
def test_statements(text, expected):
    assert words(text) == expected


@pytest.mark.parametrize(
    ("condition", "holds"),
    {
        "yes": True, "0": False, "defined one": True, "defined no": False, "defined empty": False, "$(no)": False,
        "! defined one": False, "defined $(one)": True, "version >= 8.1": True, "version < 9.0": False,
        "$(n) == 12": True, '"$(x1)" == "y"': False, "!$(no)": True,
    }.items(),
)  # fmt: skip
def test_conditions(condition, holds):
    assert words(f"{MACROS}if {condition}\narguments = True\nelse\narguments = False\nendif\nqueue") == [str(holds)]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("1 + 1", ["[][][] 0 0", "[][][] 0 1"]),
        ("2 * 1 a in(x)", ["[x][][] 0 0", "[x][][] 0 1"]),
        ("in x, y", ["[][][x] 0 0", "[][][y] 1 0"]),
        ("a,b in (\n x y,\n)", ["[x][][] 0 0", "[y][][] 1 0"]),
        ("in [1:] (x y z)", ["[][][y] 1 0", "[][][z] 2 0"]),
        ("in [::2] x y z", ["[][][x] 0 0", "[][][z] 2 0"]),
        ("in [-1:] x y z", ["[][][z] 2 0"]),
        ("a b from rows.txt", ["[1][2, 3][] 0 0", "[4][][] 1 0"]),
        ("a from (x y\n# no\nf(z)\n)", ["[x y][][] 0 0", "[f(z)][][] 1 0"]),
        ("a from seq 2 |", ["[1][][] 0 0", "[2][][] 1 0"]),
        ("from table (\na,b\n1 2,3\n)", ["[1 2][3][] 0 0"]),
        ("matching data/b* data/*.dat", ["[][][data/b.dat] 0 0", "[][][data/a.dat] 1 0"]),
        ("a matching dirs *", ["[data/][][] 0 0"]),
        ("a MATCHING FILES (\n[dr]*.txt\n)", ["[rows.txt][][] 0 0"]),
    ],
)
def test_queue_forms(statement, expected):
    assert words(f"{FIELDS}queue {statement}") == expected


def test_items_from_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfx\r\ny")))
    assert words("queue arguments from -") == ["x", "y"]


def test_lines_from_the_command_line():
    text = "arguments = $(a) $(b) $(c) $(d)\na = file\nc = file"
    extra = {"before": ["a=early", "b=early"], "appended": ["c = late"], "queue": "d in (1 2)"}
    assert words(text, **extra) == ["file early late 1", "file early late 2"]
    with pytest.raises(BadJobFile, match="line 2: the file has a queue statement"):
        read("queue", queue="2")
    with pytest.raises(BadJobFile, match="the command line: 'word' is neither"):
        htcondor.read("queue", "job.sub", ["word"])


def test_jobs_that_differ_only_in_their_ids_share_a_spec():
    text = 'arguments = $(Step)\noutput = $(Cluster).$INT(Process)\n+N = "n$(Process)"\nenvironment = P=$(Process)\n'
    command = read(f"{text}queue 100000\nqueue unused in a b\nrequest_cpus = 2\nhold = true\nqueue").command
    assert (command.count, command.spec.output) == (100_000, "{submission}.{index}")
    assert [(part.count, part.hold) for part in command.parts] == [(2, False), (1, True)]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("nonsense", 2, "neither `name = value`"),
        ("a = $(b)\nb = $(a)\narguments = $(a)\nqueue", 3, "by way of itself"),
        ("a0 = xxxxxxxx\n" + "".join(f"a{n + 1} = $(a{n})$(a{n})\n" for n in range(40)) + "args = $(a40)", 19, "limit"),
        ("a = xxxxxxxx\n" + "a = $(a)$(a)\n" * 40, 19, "limit"),
        ("args = " + "$(" * 2000 + ")" * 2000, 2, "nested too deeply"),
        ("args = $INT(word)", 2, "$INT(word): 'word' is not a number"),
        ("args = $INT(1,%s%s)", 2, "not a format"),
        ("args = $CHOICE(2,a,b)", 2, "the index is 2"),
        ("args = $INT(Cluster,%04d)", 2, "$(Cluster) cannot be used here"),
        ("args = $$(OpSys)", 2, "$$(OpSys) is not supported"),
        ("if true\nqueue", 2, "no `endif`"),
        ("else", 2, "no `if`"),
        ("if 1\nelse\nelif 1\nendif", 4, "after the `else`"),
        ("if word\nendif", 2, "neither true nor false"),
        ("error : no $(Process)", 2, "no 0"),
        ("include : none", 2, "none: cannot read it"),
        ("use template : x", 2, "not supported"),
        ("a @=end\nqueue", 2, "no line @end"),
        ("queue = 3", 2, "has no ="),
        ("queue 2 # two", 2, "a comment needs a line of its own"),
        ("queue -1", 2, "less than 0"),
        ("queue 99999999999", 2, "at most 10,000,000 jobs"),
        ("queue a in (x\ny", 2, "do not end"),
        ("queue a in (x) y", 2, "nothing after them"),
        ("queue a in [::0] x", 2, "step of a slice"),
        ("queue a from none", 2, "none: cannot read it"),
        ("queue a from false |", 2, "exit code 1"),
        ("queue a matching none*", None, "make no jobs"),
        ("getenv = true\nqueue\ngetenv = false\nqueue", 5, "getenv must be the same"),
        ("args = caf\udce9\nqueue", 2, "args: 'caf\\udce9' is not valid UTF-8"),
        ("universe = vanilla # the usual\nqueue", 2, "a comment needs a line of its own"),
        ("initialdir = . # here\nqueue", 2, "a comment needs a line of its own"),
    ],
    ids=lambda value: str(value)[:30].encode("ascii", "replace").decode(),
)
def test_errors_give_the_line_and_the_cause(text, line, cause):
    with pytest.raises(BadJobFile) as caught:
        read(text)
    assert str(caught.value).startswith(f"job.sub, line {line}: " if line else "job.sub: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("request_memory = $(size)", "list.txt, line 3: this item does not suit job.sub, line 2: request_memory: "),
        ("n = $Fn(name)\narguments = $(n)", "list.txt, line 4: this item does not suit job.sub, line 3: arguments: "),
        ("arguments = $(size)\nrequest_cpus = many", "job.sub, line 3: request_cpus: "),
    ],
)
def test_a_list_is_blamed_for_its_own_faults_only(text, start):
    Path("list.txt").write_bytes(b"a 1\n\nb lots\ncaf\xe9 2\n")
    with pytest.raises(BadJobFile) as caught:
        read(f"{text}\nqueue name, size from list.txt")
    assert str(caught.value).startswith(start)


def test_what_looks_like_a_comment_stays_in_the_value_with_a_note():
    file = read('output = out#1.txt # results\narguments = "a # b"\nqueue')
    assert file.command.spec.output == "out#1.txt # results"
    assert file.notes == ["job.sub, line 2: output has '# results' in its value; a comment needs a line of its own"]


def test_a_file_cannot_include_itself_for_ever():
    Path("loop").write_text("include : loop")
    with pytest.raises(BadJobFile, match=r"loop, line 1: .* 20 deep"):
        read("include : loop")


def test_too_many_kinds_of_job_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "PARTS", 5)
    with pytest.raises(BadJobFile, match="at most 5 jobs that differ"):
        read("arguments = $INT(Process,%03d)\nqueue 1000000")


def test_nothing_is_passed_over_in_silence():
    notes = read("request_cpu = 2\noutput = $(Procces)\nwarning : mind\nemail_attributes = A\nqueue 3\nrank = 1").notes
    assert [note.removeprefix("job.sub, line ") for note in notes] == [
        "2: request_cpu has no effect: no job uses it as a command or a macro",
        "3: $(Procces) is not defined, so it is empty",
        "4: mind",
        "5: email_attributes has no effect: mail lists no attributes",
        "7: rank has no effect, as no queue statement follows it",
    ]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " \t\n\t"),
        str.rstrip,
        lambda text: text.replace("executable", "EXECUTABLE").replace("queue", "Queue").replace("if", "IF"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    text = "executable = run.sh\nif true\narguments = $(a) \\\n $(b)\nendif\nqueue a,b from (\n1 2\n3 4\n)\n"
    Path("job.sub").write_bytes(saved(text).encode())
    assert read_job_file(Path("job.sub"), ()) == htcondor.read(saved(text), "job.sub") == htcondor.read(text, "job.sub")


@pytest.mark.shared
def test_the_recorded_cases(monkeypatch):
    monkeypatch.chdir(CASES)
    cases = json.loads(Path("expected.json").read_text())
    cases = {name: case for name, case in cases.items() if case["format"] == "htcondor"}
    assert cases
    cases["bom.sub"] = {"oracle": {"jobs": 1, "first": [{"argv": ["hello"]}]}}
    cases["group-unquoted.sub"]["oracle"]["first"][0]["group"] = "group_optics.dee"
    for name, case in cases.items():
        oracle, model = case["oracle"], case.get("model", {})
        if oracle.get("refuse"):
            with pytest.raises(BadJobFile) as caught:
                read_job_file(Path(name), ())
            assert all(word in str(caught.value) for word in model["must_name"]), name
            continue
        file = read_job_file(Path(name), ())
        found = jobs(file, submission=1)
        assert len(found) == oracle["jobs"], name
        assert all(word in "".join(file.notes) for word in model.get("warn", ())), name
        for (spec, held), expected in zip(found, oracle["first"], strict=True):
            row = {
                "argv": list(spec.argv[1:]),
                "gpus": 0,
                **spec.demand,
                "time_limit_s": spec.time_limit_s,
                "stdout": spec.output,
                "stderr": spec.error,
                "held": held,
                "env": file.env | spec.variables,
                **file.shown,
            }
            expected |= {key: model[key] for key in model.keys() & row.keys()}
            assert {key: row[key] for key in expected} == expected, name
