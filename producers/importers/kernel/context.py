"""Reads the kernel messages whose meaning depends on the lines before them."""

import re
from collections.abc import Collection

from fabriclog.producers.importers.kernel.host_messages import memory_or_processor_error
from fabriclog.producers.importers.kernel.meanings import (
    BusRecovery,
    Garbled,
    GpuSeen,
    Recovery,
    Symptom,
)
from fabriclog.producers.importers.kernel.messages import meaning_of
from fabriclog.producers.importers.kernel.records import Burst
from fabriclog.schemas.hardware_names import pci_address
from fabriclog.schemas.times import MINUTE, SECOND

_LOST_GPU_LINES = 3
# Older kernels print a table of processes between the two lines of a kill.
_SAME_KILL_US = 10 * SECOND
# A reset waits a minute or more for a device that does not answer.
_BUS_RECOVERY_US = 5 * MINUTE
_UNCORRECTED_PCIE = ("pcie/fatal", "pcie/non-fatal")

_FIRMWARE_LINE = re.compile(r"\[Hardware Error\]: +(.*)")
_FIRMWARE_SECTION = re.compile(r"Error \d+, type: (corrected|recoverable|fatal)?")
_PCIE_VERDICTS = {
    "corrected": ("corrected", "info"),
    "recoverable": ("non-fatal", "degraded"),
    "fatal": ("fatal", "fatal"),
}


class MessageContext:
    """What one host's latest lines have left unfinished."""

    def __init__(self) -> None:
        # The lines so far of a message that NVIDIA's driver spreads over three.
        self._begun: list[str] = []
        # The severity of the section of a firmware's error record that is being printed.
        self._section: str | None = None
        self._follows_bert = False
        # For each device that its bridge gave up on, when that was.
        self._given_up: dict[str, int] = {}

    def meaning_of(
        self, message: str, time: int, bursts: Collection[Burst]
    ) -> Symptom | Recovery | GpuSeen | Garbled | None:
        """The message's meaning, in the light of the host's open bursts."""
        # A record that the firmware kept from the last boot has no number in front.
        if (
            ("}[Hardware Error]" in message or self._is_of_last_boot(message))
            and "amdgpu" not in message
            and (found := _FIRMWARE_LINE.search(message))
        ):
            return self._firmware_error(found[1])
        meaning = meaning_of(self._joined(message))
        if isinstance(meaning, BusRecovery):
            return self._device_recovery(meaning, time, bursts)
        if isinstance(meaning, Symptom) and meaning.kind == "oom" and meaning.is_echo:
            return _kill(meaning, time, bursts)
        return meaning

    def _is_of_last_boot(self, message: str) -> bool:
        self._follows_bert = message.startswith("BERT: Error records") or (
            self._follows_bert and message.startswith("[Hardware Error]")
        )
        return self._follows_bert

    def _joined(self, message: str) -> str:
        if "The NVIDIA GPU" in message:
            self._begun = [message]
        elif self._begun and "NVRM: " in message:
            if "Xid" in message or "GPU at" in message or len(self._begun) >= _LOST_GPU_LINES:
                self._begun = []
            else:
                self._begun.append(message)
                return " ".join(self._begun)
        return message

    def _firmware_error(self, text: str) -> Symptom | None:
        """Reads an APEI record, in which a section's severity comes lines ahead of its subject.

        The kernel often reports the same error in its own words too, so these are echoes.
        """
        if section := _FIRMWARE_SECTION.match(text):
            self._section = section[1]
        elif self._section and (subject := re.match(r"section_type: .*(memory|processor)", text)):
            kind = "memory" if subject[1] == "memory" else "mce"
            message = f"the firmware reports a {self._section} {subject[1]} error"
            is_corrected = self._section == "corrected"
            return memory_or_processor_error(kind, is_corrected, message, is_echo=True)
        elif self._section and (place := pci_address(text.removeprefix("device_id: "))):
            code, severity = _PCIE_VERDICTS[self._section]
            message = f"the firmware reports a {self._section} PCIe error"
            verdict = ("pcie", code, severity)
            return Symptom(place, "device", f"pcie/{code}", *verdict, message, is_echo=True)
        return None

    def _device_recovery(
        self, word: BusRecovery, time: int, bursts: Collection[Burst]
    ) -> Recovery | None:
        """Finds the device that a bridge speaks of: the nearest one below it with a new error."""
        waiting = [
            burst.symptom
            for burst in bursts
            if burst.symptom.label in _UNCORRECTED_PCIE
            and time - burst.last <= _BUS_RECOVERY_US
            and self._given_up.get(burst.symptom.place, -1) < burst.last
            and _may_be_below(burst.symptom.place, word.bridge)
        ]
        if not waiting:
            return None
        nearest = min(waiting, key=lambda symptom: (symptom.place, symptom.label))
        if word.has_succeeded:
            return Recovery(nearest.place, nearest.label, word.message)
        self._given_up[nearest.place] = time
        return None


def _may_be_below(device: str, bridge: str) -> bool:
    """Buses are numbered upwards from the root, within a PCI domain."""
    domain, bus, _ = device.split(":")
    bridge_domain, bridge_bus, _ = bridge.split(":")
    return device == bridge or (domain == bridge_domain and bus > bridge_bus)


def _kill(victim: Symptom, time: int, bursts: Collection[Burst]) -> Symptom:
    """Joins a "Killed process" line to the kill that was just reported, which knows the job."""
    recent = [
        burst
        for burst in bursts
        if (burst.symptom.kind, burst.symptom.code) == (victim.kind, victim.code)
        and time - burst.last <= _SAME_KILL_US
    ]
    if not recent:
        return victim._replace(is_echo=False)
    return max(reversed(recent), key=lambda burst: burst.last).symptom._replace(is_echo=True)
