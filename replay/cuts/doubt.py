"""One reason not to trust an answer in full, and the wording that such reasons share."""

from dataclasses import dataclass

from fabriclog.projections.store.cut import SeqRange

EXAMPLES = 5
"""How many instances a note names."""


@dataclass(frozen=True)
class Doubt:
    """Something that an answer may lack, in a sentence."""

    note: str
    topics: tuple[str, ...] | None = None
    """The topics that it makes incomplete. None if it is only a warning."""

    def __str__(self) -> str:
        return self.note if self.topics is None else f"incomplete: {self.note}"


def seq_text(seqs: SeqRange) -> str:
    """Write a range as in sched/1#7..9."""
    last = f"..{seqs.to_seq}" if seqs.to_seq > seqs.from_seq else ""
    return f"{seqs.source}/{seqs.epoch}#{seqs.from_seq}{last}"


def examples(shown: list[str], total: int) -> str:
    """List the first few of `total` things."""
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
