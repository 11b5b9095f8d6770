"""From the options of qalter to a change of a job's spec."""

import os
import posixpath
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from jobtrail.events import limits, sizes
from jobtrail.events.commands import Edit
from jobtrail.events.selector import Selector
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY, Dependency, JobSpec, SpecChange
from jobtrail.events.spread import Resize
from jobtrail.jobfiles.model import literally
from jobtrail.jobfiles.pbs import mail, values
from jobtrail.jobfiles.pbs.job import (
    check_project_and_user,
    dependents_of,
    given_folder,
    given_name,
    given_umask,
    image,
)
from jobtrail.jobfiles.pbs.options import Options, Setting
from jobtrail.jobfiles.pbs.outputs import Outputs
from jobtrail.jobfiles.pbs.parts import Request
from jobtrail.jobfiles.pbs.resources import request
from jobtrail.jobfiles.slurm.values import choice, integer

# The options that set one field by themselves. Of two for the same field, the later wins.
_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "-a": ("begin_us", lambda text: values.begin_us(text, datetime.now())),
    "-P": ("group", lambda text: text or None),
    "-A": ("group", lambda text: text or None),
    "-p": ("priority", integer),
    "-q": ("partition", lambda text: text.partition("@")[0] or None),
    "-r": ("requeue", lambda text: choice(text, "y", "n") == "y"),
    "advres": ("reservation", lambda text: text or None),
    "container_image": ("container", lambda text: image(Path.cwd(), text)),
    "qos": ("qos", lambda text: text or None),
    "signal": ("warning", values.warning),
    "walltime": ("time_limit_s", values.limit_s),
}
_FIXED = ("-S", "-v", "-x", "block", "interactive", "wd")
_SHAPES = ("nodes", "select", "procs")
_OF_NODES = ("host", "hostlist", "excludenodes", "feature", "arch", "opsys", "nodeset")


class Alteration:
    """What the settings mean for a job with this spec. Raises Invalid."""

    def __init__(self, settings: Sequence[Setting], spec: JobSpec, notes: Sequence[str] = ()) -> None:
        self._spec = spec
        self._options = options = Options("", [*settings, *_implied(settings, spec)], notes)
        self._given = {setting.name for setting in settings}
        for name in self._given & {*_FIXED}:
            raise options.fault(name, "cannot be changed once a job is submitted; delete it and submit it again")
        check_project_and_user(options)

        fields: dict[str, Any] = {
            field: options.parsed(name, read) for name, (field, read) in _FIELDS.items() if name in options
        }
        if "-N" in options:
            fields["name"] = given_name(options)
        if "-m" in options or ("-M" in options and not spec.notify):
            fields["notify"] = mail.occasions(options)
        if "-M" in options:
            fields["notify_to"] = mail.mailboxes(options)
        if "depend" in options:
            fields["after"] = self._dependencies()
        self.change = SpecChange(**fields, **self._process(), **self._outputs(), **self._needs(request(options)))
        self.dependents = dependents_of(options)
        self.notes = options.notes

    def edit(self, selector: Selector, reason: str) -> Edit | None:
        """None if there is nothing to change or to note."""
        options = self._options
        change = replace(self.change, notes=tuple(self.notes) or UNSET)
        throttle = options.parsed("max_run_subjobs", integer) or None if "max_run_subjobs" in options else UNSET
        return Edit(selector, change, throttle, reason=reason) if change.fields or throttle is not UNSET else None

    def _dependencies(self) -> tuple[Dependency, ...] | None:
        text = ",".join(self._options.each("depend", str))
        return self._options.parsed("depend", lambda _: values.altered_dependencies(self._spec.after, text))

    def _process(self) -> dict[str, Any]:
        options, fields = self._options, dict[str, Any]()
        plain: Callable[[str], str] = literally if self._spec.templated else str
        if "-d" in options:
            fields["cwd"] = plain(given_folder(options))
        if "-F" in options:
            fields["argv"] = self._spec.argv[0], *map(plain, options.parsed("-F", values.words) or ())
        if "umask" in options:
            fields["umask"] = given_umask(options)
        return fields

    def _outputs(self) -> dict[str, Any]:
        options, spec, here = self._options, self._spec, str(Path.cwd())
        files = Outputs(options, here, given_name(options) or spec.title, os.environ)
        path = partial(posixpath.join, literally(here))
        output = path(files.file("o")) if "-o" in options else spec.output
        error = path(files.file("e")) if "-e" in options else spec.error
        joined = options.parsed("-j", lambda text: choice(text, "oe", "eo", "n"))
        if joined == "n":
            error = error or posixpath.join(posixpath.dirname(output), files.file("e"))
        elif joined:
            output, error = error or output if joined == "eo" else output, None
        return {"output": output, "error": error} if options.has_any("-o", "-e", "-j") else {}

    def _needs(self, wanted: Request) -> dict[str, Any]:
        options, fields = self._options, dict[str, Any]()
        if wanted.exclusive or options.has_any("-n", "naccesspolicy", "place"):
            fields["exclusive"] = wanted.exclusive
        if wanted.requirements or options.has_any(*_OF_NODES):
            fields["requirements"] = wanted.requirements
            if self._spec.requirements not in (None, wanted.requirements):
                self._options.notes.append("the hosts and features that are given take the place of all the job's")
        resize = self._resize(wanted) if options.has_any(*_SHAPES) else None
        if resize:
            fields["spread"] = resize
        if resources := self._resources(wanted, resize):
            fields["resources"] = resources
        return fields

    def _resize(self, wanted: Request) -> Resize:
        tasks, spread = max(wanted.tasks, 1), wanted.spread
        if not spread:
            return Resize((1, 1), tasks, tasks)
        if spread.most_nodes is None and "select" not in self._options:
            return Resize((1, min(tasks, limits.NODES_PER_JOB)), tasks, tasks)
        if spread.most_nodes is None:
            self._options.note("select", "puts each chunk on a node of its own when it is altered")
        each = spread.tasks_per_node or spread.chunk
        return Resize((tasks // each, tasks // each), tasks, each)

    def _resources(self, wanted: Request, resize: Resize | None) -> dict[str, int]:
        """A change has the CPUs of each task beside a new size, and the other amounts of each node."""
        resources, spread = wanted.resources, self._spec.spread
        if resize:
            resources[CPUS] = -(-resources[CPUS] // max(wanted.tasks, 1))
        elif "ncpus" not in self._given:
            del resources[CPUS]
        if self._options.has_any("gpus", "ngpus") and not wanted.amounts[GPUS]:
            resources[GPUS] = 0

        if resize and resize.nodes:
            (least, most), totals = resize.nodes, wanted.spread.per_task if wanted.spread else ()
        else:
            least, most = (spread.least_nodes, spread.most_nodes or 0) if spread else (1, 1)
            totals = (MEMORY, DISK) if "ddisk" in self._options else (MEMORY,)
        for name in resources.keys() & {*totals}:
            if least != most:
                option = min(self._given & {"mem", "pmem", "vmem", "pvmem", "ddisk"})
                raise self._options.fault(
                    option, "is shared among nodes whose number is open; give nodes or select too"
                )
            resources[name] = -(-resources[name] // least)
        return resources


def _implied(settings: Sequence[Setting], spec: JobSpec) -> list[Setting]:
    """What the job has, where the meaning of a setting depends on it."""
    given = {setting.name for setting in settings}
    implied = [Setting("-t", "")] if spec.templated else []  # so that each job keeps a file of its own
    if given & {*_SHAPES}:
        return implied
    if given & {"ppn", "tpn"}:
        return [*implied, Setting("nodes", str(sizes.least_nodes(spec)))]
    return implied if "ncpus" in given else [*implied, Setting("ncpus", str(spec.resources.get(CPUS, 1)))]
