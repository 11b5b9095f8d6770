"""The options of sbatch, and those that a job has once script, environment and command line have had their say."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple, TypeVar

from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.model import BadJobFile
from jobtrail.jobfiles.slurm.flags import Flags, names

T = TypeVar("T")

OF_CONTAINERS = """
    container= container-image= container-mounts= container-mount-home container-readonly no-container-entrypoint
    no-container-remap-root
"""
OF_THREADS = "B|extra-node-info= sockets-per-node= cores-per-socket= threads-per-core="
_HONOURED = f"""
    A|account= a|array= b|begin= D|chdir|workdir= comment= C|constraint= cpus-per-gpu= c|cpus-per-task= d|dependency=
    e|error= x|exclude= exclusive? export= G|gpus= gpus-per-node= gpus-per-task= gres= H|hold i|input= J|job-name=
    kill-on-invalid-dep= L|licenses= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? w|nodelist= N|nodes= n|ntasks=
    ntasks-per-gpu= ntasks-per-node|tasks-per-node= open-mode= o|output= p|partition= prefer= priority= requeue
    reservation= signal= t|time= tmp= ignore-pbs no-requeue propagate? get-user-env? m|distribution= spread-job
    q|qos= batch= deadline= export-file= F|nodefile= O|overcommit use-min-nodes gpus-per-socket= tres-per-task=
    gpu-bind= tres-bind= {OF_THREADS} {OF_CONTAINERS}
"""
OF_THE_COMMAND = "h|help|usage parsable Q|quiet test-only v|verbose V|version W|wait wrap="
OF_MAIL = "mail-type= mail-user="
NOTED = {
    "only a batch job sends mail": OF_MAIL,
    "it is only a label": "wckey= mcs-label= extra=",
    "there is one pool": "M|clusters|cluster= cluster-constraint=",
    "tasks are not bound to particular cores": """
        cpu-bind|cpu_bind= gres-flags= hint= mem-bind|mem_bind= ntasks-per-core= ntasks-per-socket=
    """,
    "jobtrail does not know the network": "contiguous switches= network= segment= resv-ports?",
    "the loss of any node ends the job": "k|no-kill?",
    "a job that outgrows its memory ends as a whole": "oom-kill-step?",
    "each job manages its own steps": "stepmgr",
    "a job always starts once all its nodes are ready": "wait-all-nodes=",
    "nodes are left as they are": "cpu-freq= gpu-freq= delay-boot= S|core-spec= thread-spec= power= reboot",
    "every job's use is recorded alike": "acctg-freq= profile=",
    "a CPU serves one job": "s|oversubscribe",
    "the job gets all of its --time": "time-min=",
    "each container begins anew from its image": "container-id= container-name=",
    "a container has the job's variables and its owner's home": "container-env= no-container-mount-home",
}
REFUSED = {
    "an image cannot be changed": "container-save= container-writable",
    "name the entry point as the command": "container-entrypoint",
    "begin the script with a cd": "container-workdir=",
    "a job runs as its owner": "uid= gid= container-remap-root",
    "jobtrail has no burst buffers": "bb= bbf=",
}
HETEROGENEOUS = "a heterogeneous job is not supported: all of a job's nodes get the same request"
SBATCH = Flags(" ".join((_HONOURED, OF_THE_COMMAND, *NOTED.values())), REFUSED)

_WHY_NOTED = {name: why for why, table in NOTED.items() for name in names(table)}
# A repeat of one of these looks as if it would add.
_LISTS = ("gres", "licenses", "constraint", "dependency", "exclude", "export", "container-mounts")
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_OPPOSITES = {"requeue": "no-requeue", "no-requeue": "requeue"}


class Option(NamedTuple):
    """One option as it was given, under its first long name."""

    name: str
    value: str
    line: int | None = None
    """Its line in the script. None if it is from elsewhere."""


class Options:
    """A job's options by name, and the notes on them."""

    def __init__(self, source: str, *layers: Iterable[Option], honoured: Container[str] = ()) -> None:
        """Takes the options in layers, of which a later one overrides an earlier one.

        `honoured` are those that have an effect here, though `NOTED` has them.
        """
        self._source, self._honoured = source, honoured
        self._given: dict[str, Option] = {}
        self.notes: list[str] = []
        for layer in layers:
            self._add(list(layer))
        for name in self._given:
            if not self.honours(name):
                self.note(name, f"has no effect: {_WHY_NOTED[name]}")

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def honours(self, name: str) -> bool:
        return name not in _WHY_NOTED or name in self._honoured

    def text(self, name: str) -> str | None:
        return self.parsed(name, str) or None

    def parsed(self, name: str, parse: Callable[[str], T]) -> T | None:
        if not (option := self._given.get(name)):
            return None
        try:
            return parse(option.value)
        except Invalid as error:
            fault = self.fault(name, f"Invalid --{name} specification: {error}")
            fault.causes = (f"bad_{name}",)
            raise fault from None

    def imply(self, name: str, value: object, *, by: str) -> None:
        """Sets an option that another stands for."""
        self._given[name] = Option(name, str(value), self._given[by].line)

    def fault(self, name: str, cause: str) -> Invalid:
        line = self._given[name].line
        return BadJobFile(self._source, line, cause) if line else Invalid(cause)

    def note(self, name: str, text: str) -> None:
        line = self._given[name].line
        self.notes.append(f"{self._source}, line {line}: --{name} {text}" if line else f"--{name} {text}")

    def _add(self, options: list[Option]) -> None:
        layer = {option.name: option for option in options}
        if "mail-type" in layer:  # the one list whose repeats Slurm adds up
            types = ",".join(option.value for option in options if option.name == "mail-type")
            layer["mail-type"] = layer["mail-type"]._replace(value=types)
        overridden = [self._given["gres"]] if "gres" in layer and "gres" in self._given else []
        if memory := [name for name in layer if name in _MEMORY]:
            self._given = {name: option for name, option in self._given.items() if name not in _MEMORY}
        self._given |= layer
        for name in (option.name for option in options if option.name in _OPPOSITES):
            self._given.pop(_OPPOSITES[name], None)
            self._given[name] = layer[name]
        for name, value, _ in (*overridden, *options):
            if name in _LISTS and value != layer[name].value:
                self.note(name, f"replaces the earlier {value[:80]!r}, as in Slurm; to have both, give them as one")
        if len(memory) > 1:
            raise self.fault(memory[1], "--mem, --mem-per-cpu and --mem-per-gpu are mutually exclusive")
