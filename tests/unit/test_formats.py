"""Which scheduler a file is taken to be for."""

import pytest
from click.testing import CliRunner

from jobtrail.jobfiles.formats import read_job_file
from jobtrail.jobfiles.model import BadJobFile
from jobtrail.program import main

SUBMIT_FILE = "executable = /bin/true\nqueue\n"


@pytest.mark.parametrize(
    ("name", "text", "dialect"),
    [
        ("job", "#!/bin/sh\n# sbatch job\n#sbatch -a 1-4 job\n#PBS -N a\ntrue", "pbs"),
        ("job", "#!/bin/sh\n#PBS -N a\nsbatch <<END\n#SBATCH -N 2\nEND", "pbs"),
        ("job", "#!/bin/sh\nsbatch <<END\n#SBATCH -J a\nEND", None),
        ("job", f"#!/bin/sh\ncondor_submit <<'END'\n{SUBMIT_FILE}END", None),
        ("job", "#!/bin/sh\n# sbatch job\n#qsub job\ntrue", None),
        ("job", "#!/bin/sh\n#MOAB -N a\ntrue", "moab"),
        ("job", ":\n#pbs -N a\ntrue", "pbs"),
        ("job", "#sbatch -J a\ntrue", "slurm"),
        ("job", f"# sbatch was slower\n{SUBMIT_FILE}", "htcondor"),
        ("job.submit", f"#SBATCH -J a\n{SUBMIT_FILE}", "htcondor"),
        ("job.sub", "#!/bin/sh\n#SBATCH -J a\nexecutable=./a\n$executable", "slurm"),
    ],
)
def test_only_live_directives_choose_the_format(tmp_path, name, text, dialect):
    (path := tmp_path / name).write_text(text)
    file = read_job_file(path, ())
    assert (file and file.command.spec.dialect) == dialect


def test_directives_that_come_too_late_are_pointed_out(tmp_path):
    (path := tmp_path / "job").write_text("#!/bin/sh\nset -e\n#SBATCH -c 4\n")
    path.chmod(0o755)
    result = CliRunner().invoke(main, ["submit", "--dry-run", str(path)])
    assert (result.exit_code, f"{path}, line 3: this #SBATCH line" in result.stderr) == (0, True)


def test_a_nul_does_not_hide_a_scripts_directives(tmp_path):
    (path := tmp_path / "job").write_text("#!/bin/sh\n#SBATCH -c 4\ntrue\0\n")
    with pytest.raises(BadJobFile, match="NUL"):
        read_job_file(path, ())
