"""NVIDIA's cards and their MIG slices, from `nvidia-smi` and the driver's files in /proc.

No one call tells all. The list of cards decides whether there are any, `-L` alone has the slices' UUIDs, and the XML
report adds the rest. What an older driver does not answer stays unknown.
"""

import logging
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

from jobtrail.services.worker.hardware.devices import Device, DeviceNumber, Property, Reading, drm_numbers
from jobtrail.services.worker.hardware.kernel_files import leading_number, read

_CARD_MAJOR = 195
_TIMEOUT_S = 30
_BRANDS = frozenset({"nvidia", "tesla", "geforce", "quadro"})
_FAILURES = (OSError, subprocess.SubprocessError)
_log = logging.getLogger(__name__)


class _Slice(NamedTuple):
    profile: str
    place: str
    uuid: str


def devices(root: Path) -> list[Device]:
    """A card in MIG mode is there as its slices, and not itself."""
    try:
        listing = _run("--query-gpu=index,uuid,name", "--format=csv,noheader")
    except FileNotFoundError:
        return []
    except _FAILURES as error:
        _log.warning("offering no NVIDIA GPUs, unless --gpus names them: %s", error)
        return []
    report, slices, numbers = _report(), _slices(), card_numbers(root)
    capabilities = dict(re.findall(r"^(\S+), (\d+\.\d+)$", _query("uuid,compute_cap"), re.MULTILINE))
    found: list[Device] = []
    for index, uuid, product in re.findall(r"^(\d+), (\S+), (.*)$", listing, re.MULTILINE):
        section = _section(report, uuid)
        minor = leading_number(section.findtext("minor_number"))
        properties = _driver_properties(report) | {
            "DeviceName": product,
            "Capability": float(capabilities[uuid]) if uuid in capabilities else None,
            "GlobalMemoryMb": leading_number(section.findtext("fb_memory_usage/total")),
            "ECCEnabled": {"Enabled": True, "Disabled": False}.get(section.findtext("ecc_mode/current_ecc", "")),
        }
        own = frozenset(() if minor is None else numbers.get(minor, ()))
        card = Device("nvidia", int(index), uuid, _model(product), numbers=own, properties=properties)
        if slices[uuid] or section.findtext("mig_mode/current_mig") == "Enabled":
            found += _sliced(card, slices[uuid], section, root)
        else:
            found.append(card)
    return found


def card_numbers(root: Path) -> dict[int, set[DeviceNumber]]:
    """The character devices of every card that the driver has, by the card's minor number."""
    numbers = {}
    for card in root.glob("proc/driver/nvidia/gpus/*"):
        if minor := re.search(r"^Device Minor:\s*(\d+)", read(card / "information"), re.MULTILINE):
            drm = drm_numbers(root / "sys/bus/pci/devices" / card.name)
            numbers[int(minor[1])] = {(_CARD_MAJOR, int(minor[1])), *drm}
    return numbers


def measure(wanted: Sequence[Device]) -> dict[str, Reading]:
    """By UUID. The driver does not tell how busy a slice is."""
    readings = {}
    if any(not device.card_uuid for device in wanted):
        rows = re.findall(r"^(\S+), (.*), (.*)$", _query("uuid,utilization.gpu,memory.used"), re.MULTILINE)
        readings = {uuid: Reading(leading_number(busy), leading_number(memory)) for uuid, busy, memory in rows}
    if any(device.card_uuid for device in wanted):
        report = _report()
        for card_uuid, slices in _slices().items():
            for each in slices:
                used = _slice_section(_section(report, card_uuid), each).findtext("fb_memory_usage/used")
                readings[each.uuid] = Reading(memory_mib=leading_number(used))
    return readings


def _model(product: str) -> str | None:
    """`NVIDIA A100-SXM4-80GB` is `a100`, and `GeForce RTX 4090` is `rtx4090`."""
    model = ""
    for word in re.findall(r"[a-z0-9]+", product.lower()):
        if word not in _BRANDS:
            model += word
            if not word.isalpha():
                break
    return model or None


def _driver_properties(report: Element) -> dict[str, Property]:
    """To HTCondor, the driver's version is the newest CUDA that it runs."""
    if not (cuda := re.fullmatch(r"(\d+)\.(\d+)", report.findtext("cuda_version", ""))):
        return {}
    return {"DriverVersion": float(cuda[0]), "MaxSupportedVersion": 1000 * int(cuda[1]) + 10 * int(cuda[2])}


def _sliced(card: Device, slices: list[_Slice], card_section: Element, root: Path) -> Iterator[Device]:
    """A slice is opened through its card, and through one capability for each of its two instances."""
    capabilities = _capability_numbers(root)
    for each in slices:
        section = _slice_section(card_section, each)
        instance = f"gpu{card_section.findtext('minor_number')}/gi{section.findtext('gpu_instance_id')}"
        names = (f"{instance}/access", f"{instance}/ci{section.findtext('compute_instance_id')}/access")
        numbers: frozenset[DeviceNumber] = frozenset()
        if card.numbers and all(name in capabilities for name in names):
            numbers = card.numbers | {capabilities[name] for name in names}
        properties = {
            **card.properties,
            "DeviceName": f"{card.properties['DeviceName']} MIG {each.profile}",
            "GlobalMemoryMb": leading_number(section.findtext("fb_memory_usage/total")),
        }
        model = f"{card.model or 'mig'}_{each.profile.lower().replace('+', '_')}"
        yield replace(card, uuid=each.uuid, model=model, card_uuid=card.uuid, numbers=numbers, properties=properties)


def _capability_numbers(root: Path) -> dict[str, DeviceNumber]:
    """By names like `gpu0/gi1/ci0/access`."""
    if not (major := re.search(r"^ *(\d+) nvidia-caps$", read(root / "proc/devices"), re.MULTILINE)):
        return {}
    minors = re.findall(r"^(\S+) (\d+)$", read(root / "proc/driver/nvidia-caps/mig-minors"), re.MULTILINE)
    return {name: (int(major[1]), int(minor)) for name, minor in minors}


def _slices() -> defaultdict[str, list[_Slice]]:
    """By the UUID of their card."""
    slices = defaultdict(list)
    card_uuid = ""
    for line in _ask("-L").splitlines():
        if card := re.match(r"GPU \d+: .*\(UUID: (\S+)\)", line):
            card_uuid = card[1]
        elif each := re.match(r"\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)", line):
            slices[card_uuid].append(_Slice(*each.groups()))
    return slices


def _report() -> Element:
    try:
        return fromstring(_ask("-q", "-x"))
    except ParseError:
        return Element("nvidia_smi_log")


def _section(report: Element, uuid: str) -> Element:
    return next((card for card in report.iterfind("gpu") if card.findtext("uuid") == uuid), Element("gpu"))


def _slice_section(card_section: Element, wanted: _Slice) -> Element:
    sections = card_section.iterfind("mig_devices/mig_device")
    return next((each for each in sections if each.findtext("index") == wanted.place), Element("mig_device"))


def _query(fields: str) -> str:
    return _ask(f"--query-gpu={fields}", "--format=csv,noheader,nounits")


def _ask(*arguments: str) -> str:
    """The answer, or nothing if there is none."""
    try:
        return _run(*arguments)
    except _FAILURES as error:
        _log.debug("%s", error)
        return ""


def _run(*arguments: str) -> str:
    return subprocess.run(
        ["nvidia-smi", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",  # the report names users' processes
        timeout=_TIMEOUT_S,
        check=True,
    ).stdout
