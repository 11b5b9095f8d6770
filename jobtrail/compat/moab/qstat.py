"""`qstat`, with Torque's options and PBS Pro's."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from jobtrail.client.link import Link
from jobtrail.compat.moab import attributes, flavour, jobs, queues, records, times
from jobtrail.compat.moab.command import UNKNOWN_QUEUE, Arguments, BadUsage, pbs_command, pbs_refusal
from jobtrail.compat.moab.jobs import Entry, Jobs
from jobtrail.compat.moab.pbs_listings import Listing
from jobtrail.compat.moab.queues import Queue
from jobtrail.compat.output import complain, say_all
from jobtrail.events.errors import Refused
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JOB_STATES
from jobtrail.terminal.connection import with_pool

_USAGE = """qstat [-c] [-e] [-E] [-J] [-l] [-p] [-t] [-w] [-x] [JOB | QUEUE | @SERVER]...
       qstat [-a | -H | -i | -r] [-n] [-s] [-1] [-G | -M] [-R] [-T] [-u USERS] [JOB | QUEUE | @SERVER]...
       qstat -f [-F json | -F dsv [-D DELIMITER] | --xml] [-t] [-x] [JOB | QUEUE | @SERVER]...
       qstat -Q [-f] [QUEUE]... | -q [QUEUE]... | -B [-f]"""
_LETTERS = "aBcCD:eEfF:GHiJlMnpqQrRsStTu:wW:x1"
_ALTERNATIVE = ("-a", "-G", "-H", "-i", "-M", "-n", "-r", "-R", "-s", "-T", "-u")
_OF_SUMMARIES = ("-a", "-f", "-F", "-D", "-G", "-l", "-M", "-w", "-W", "-x", "--xml", "-1")
_STATES_FOR_OPTION = {"-H": "C", "-r": "RE", "-i": "QHW"}
_IN_HISTORY = 35  # PBS Pro's exit code for a job that only -x shows


@pbs_command(_USAGE)
def main(arguments: list[str]) -> int:
    return with_pool(partial(_report, Arguments(arguments, _LETTERS, "xml", "blocking")))


async def _report(typed: Arguments, link: Link) -> int:
    report = _Report(typed, link)
    if summary := next((flag for flag in ("-B", "-Q", "-q") if flag in typed), None):
        typed.allow(*_OF_SUMMARIES, beside=summary)
        await (report.of_the_server() if summary == "-B" else report.of_queues())
    else:
        await report.of_jobs()
    return report.code


class _Report:
    def __init__(self, typed: Arguments, link: Link) -> None:
        self.code = 0
        self._typed, self._link, self._flavour = typed, link, flavour.chosen()
        self._is_pro = self._flavour == "pro" or typed.has_any("-F", "-H")
        # To Torque -x is XML, and to PBS Pro it is the jobs that have ended.
        x_is_xml = self._flavour == "torque" and not self._is_pro
        self._has_history = "-H" in typed or ("-x" in typed and not x_is_xml)
        self._format = records.Format.of(typed, is_xml="--xml" in typed or ("-x" in typed and x_is_xml))
        self._is_full = typed.has_any("-f", "-C") or self._format.name != "text"

    async def of_the_server(self) -> None:
        found = await jobs.find(self._link, Selector())
        if self._is_full:
            policy = await self._link.policy()
            self._format.print(records.PBS_SERVER, [queues.server_record(policy, found, is_pro=self._is_pro)])
        else:
            say_all(queues.server_table(jobs.count_states(found)))

    async def of_queues(self) -> None:
        listed = await self._queues(self._typed.others, await jobs.find(self._link, Selector()))
        if self._is_full and listed:
            self._format.print(records.QUEUE, (queues.record(each, is_pro=self._is_pro) for each in listed))
        elif listed:
            say_all(queues.table(listed) if "-Q" in self._typed else queues.limits(listed))

    async def of_jobs(self) -> None:
        typed = self._typed
        if "-H" in typed and typed.has_any("-i", "-r"):
            raise BadUsage("option -H does not go with -i or -r")
        ids = [word for word in typed.others if word[:1].isdecimal()]
        destinations = [word for word in typed.others if not word[:1].isdecimal()]
        groups = [await self._named(job) for job in dict.fromkeys(ids)]
        if destinations or not ids:
            groups.append(await self._in_queues(destinations))
        if "-E" in typed:
            groups = [jobs.in_order(chain(*groups))]
        entries = self._entries(groups)
        if self._is_full:
            describe = attributes.of_pro if self._is_pro else attributes.of_torque
            self._format.print(records.JOB, ((entry.id, describe(entry)) for entry in entries))
        elif first := next(entries, None):
            listing = Listing(typed, is_pro=self._is_pro)
            layout = listing.alternative if typed.has_any(*_ALTERNATIVE) else listing.brief
            say_all(layout(chain([first], entries)))

    async def _named(self, job: str) -> list[Jobs]:
        try:
            found = await jobs.named(self._link, job)
        except Refused as refusal:
            self.code = pbs_refusal("qstat", job, refusal)
            return []
        if self._has_history or not all(each.has_ended for each in found):
            return found
        if self._flavour == "pro":
            complain(f"qstat: {job[:80]} Job has finished, use -x or -H to obtain historical job information")
            self.code = _IN_HISTORY
        elif all(each.row.ended and times.now() - each.row.ended > jobs.KEPT for each in found):
            self.code = pbs_refusal("qstat", job, Refused("not_found", "it ended long ago"))
        else:
            return found
        return []

    async def _in_queues(self, destinations: list[str]) -> list[Jobs]:
        """Unlike jobs that are named, these pass the filters."""
        typed = self._typed
        users = tuple({user.strip().partition("@")[0] for text in typed.every("-u") for user in text.split(",")})
        everything = await jobs.find(self._link, Selector(states=JOB_STATES if self._has_history else ()))
        if "-p" in typed and not self._has_history and everything:  # for the jobs of arrays that have ended
            numbers = {str(each.run.jobs.submission) for each in everything if each.is_array}
            whole = await jobs.find(self._link, Selector(tuple(numbers))) if numbers else []
            everything = jobs.in_order([*whole, *(each for each in everything if not each.is_array)])
        names = {queue.name for queue in await self._queues(destinations, everything)} if destinations else None
        states = "".join(letters for option, letters in _STATES_FOR_OPTION.items() if option in typed)
        return [
            each
            for each in everything
            if (names is None or each.queue in names)
            and (not states or each.pbs_state in states)
            and (not users or each.row.owner in users)
        ]

    async def _queues(self, destinations: list[str], found: list[Jobs]) -> list[Queue]:
        """Those that are named. No destination, or a server alone, names them all."""
        policy = await self._link.policy()
        asked = [word.partition("@")[0] for word in destinations]
        known = {queue.name for queue in queues.of_the_pool(policy, found)}
        for name in filter(None, asked):
            if name in known or (not policy.partitions and await queues.was_used(self._link, name)):
                known.add(name)
            else:
                complain(f"qstat: Unknown queue destination {name[:80]}")
                self.code = UNKNOWN_QUEUE
        listed = queues.of_the_pool(policy, found, *known)
        return [queue for queue in listed if not asked or "" in asked or queue.name in asked]

    def _entries(self, groups: Iterable[list[Jobs]]) -> Iterator[Entry]:
        typed = self._typed
        expands, only_arrays = "-t" in typed, "-J" in typed
        arrays = not expands or (self._is_pro and not only_arrays)
        entries = (
            entry
            for found in groups
            for entry in jobs.entries(found, arrays=arrays, subjobs=expands)
            if (entry.jobs.is_array or not only_arrays) and not (entry.jobs.has_ended and "-c" in typed)
        )
        return iter(sorted(entries, key=_by_start)) if "-T" in typed else entries


def _by_start(entry: Entry) -> tuple[bool, float]:
    start = entry.jobs.start or entry.jobs.row.expected_start
    return start is None, start.timestamp() if start else 0
