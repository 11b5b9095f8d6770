"""The fields of `sacctmgr show`. Each may be asked of any entity, and is blank for one that lacks it."""

from collections.abc import Mapping
from operator import methodcaller

from jobtrail.compat.slurm.columns import Column, Field
from jobtrail.events.errors import Invalid

Row = Mapping[str, object]
"""The values of an entity, by their headings."""

# Each has its heading, in which `_` is a space, its width, and its other names. A part of a name means the first.
_TABLE = """
    Account%10,Acct Action%20 Actor%10 Admin%9,AdminLevel Allocated%9 Assocs%10,Associations Cluster%10
    Class%9,Classification Cluster_Nodes%20,ClusterNodes Comment%20 ControlHost%15 ControlPort%12
    Coord_Accounts%20,Coordinators Count%6 Def_Acct%10,DefaultAccount Def_QOS%9,DefaultQOS Def_WCKey%10,DefaultWCKey
    Descr%20,Description Duration%13 Event%7 EventRaw%8 Extra%20 Features%20 Federation%10 FedState%12 FedStateRaw%11
    Flags%20 GraceTime%10 GrpCPUs%8 GrpCPUMins%11 GrpCPURunMins%13 GrpJobs%7 GrpJobsAccrue%13 GrpMem%7,GrpMemory
    GrpNodes%8 GrpSubmit%9,GrpSubmitJobs GrpTRES%13 GrpTRESMins%13 GrpTRESRunMins%13 GrpWall%11 ID%6,Index Info%20
    InstanceId%20 InstanceType%20 LastConsumed%12 LimitFactor%11 Lineage%-20 MaxCPUs%8,MaxCPUsPerJob
    MaxCPUMins%11,MaxCPUMinsPerJob MaxCPUsPU%9,MaxCPUsPerUser MaxJobs%7 MaxJobsAccrue%13
    MaxJobsAccruePA%15,MaxJobsAccruePerAccount MaxJobsAccruePU%15,MaxJobsAccruePerUser MaxJobsPA%9,MaxJobsPerAccount
    MaxJobsPU%9,MaxJobsPerUser MaxNodes%8,MaxNodesPerJob MaxNodesPU%10,MaxNodesPerUser MaxSubmit%9,MaxSubmitJobs
    MaxSubmitPA%11,MaxSubmitJobsPA,MaxSubmitJobsPerAccount MaxSubmitPU%11,MaxSubmitJobsPU,MaxSubmitJobsPerUser
    MaxTRES%13,MaxTRESPJ,MaxTRESPerJob MaxTRESMins%13,MaxTRESMinsPJ,MaxTRESMinsPerJob MaxTRESPA%13,MaxTRESPerAccount
    MaxTRESPerNode%14,MaxTRESPN MaxTRESPU%13,MaxTRESPerUser MaxTRESRunMinsPA%22,MaxTRESRunMinsPerAccount
    MaxTRESRunMinsPU%22,MaxTRESRunMinsPerUser MaxWall%11,MaxWallDurationPerJob MinCPUs%8,MinCPUsPerJob
    MinPrioThres%12,MinPrioThreshold MinTRES%13,MinTRESPerJob Name%10,Names NodeCount%9 NodeName%-15,NodeNames,Nodes
    Org%20,Organization Partition%10 ParentName%10 ParentID%8 Preempt%10 PreemptExemptTime%19 PreemptMode%11 Priority%10
    Problem%40 QOS%20,QOSLevel QOS_RAW%10,QOSRaw Reason%30 RPC%5 Server%10 ServerType%10 Share%9,Shares,FairShare
    State%6 StateRaw%8 Time%19,TimeStamp TimeEnd%19,End TimeStart%19,Start TRES%20 Type%8 UnusedWall%10 User%10,Users
    UsageFactor%11 UsageThres%10,UsageThreshold WCKey%10,WCKeys Where%20
"""


def _by_name() -> dict[str, Field[Row]]:
    fields: dict[str, Field[Row]] = {}
    for word in _TABLE.split():
        first, *others = word.split(",")
        name, width = first.split("%")
        heading = name if name == "QOS_RAW" else name.replace("_", " ")
        field: Field[Row] = Field(width, heading, methodcaller("get", heading, ""))
        fields |= dict.fromkeys((each.lower() for each in (name.replace("_", ""), *others)), field)
    return fields


_FIELDS = _by_name()


def field(name: str) -> Field[Row] | None:
    start = name.lower()
    return _FIELDS.get(start) or next((it for each, it in _FIELDS.items() if start and each.startswith(start)), None)


def column(item: str) -> Column[Row]:
    """From a name and perhaps a width, like `account%-30`."""
    name, _, typed = item.partition("%")
    if not (found := field(name)) or (typed and not (typed.removeprefix("-").isdecimal() and len(typed) < 6)):
        raise Invalid(f"Unknown field '{item[:80]}'")
    width = int(typed or found.spellings)
    return Column(found, abs(width), width > 0, " ")
