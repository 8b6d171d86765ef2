"""Writes each kind of export to its path."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.context import Context
from fabriclog.replay.exports.avro import needed_cut, write_avro
from fabriclog.replay.exports.duckdb_file import write_duckdb
from fabriclog.replay.exports.files import replacing
from fabriclog.replay.exports.page.export import write_page
from fabriclog.replay.exports.parquet import parquet_queries, write_parquet
from fabriclog.replay.exports.perfetto import write_perfetto
from fabriclog.replay.exports.shiviz import write_shiviz
from fabriclog.replay.window import window_of
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.model import TOPICS

KINDS = ("html", "perfetto", "shiviz", "parquet", "avro", "duckdb")


@dataclass(frozen=True)
class Exported:
    """The files that an export wrote, and how much is in them."""

    files: tuple[str, ...]
    events: int
    bytes: int


def export(
    context: Context,
    kind: str,
    output: str | os.PathLike[str],
    start: str,
    around: str | None,
    *,
    kv_history: bool = True,
) -> Exported:
    """Write a window of the log in one of `KINDS`.

    Parquet and Avro go to a folder, unless the path ends in .parquet or .avro.
    """
    if kind not in KINDS:
        raise InvalidInput(f"{kind!r} is not a kind of export: {', '.join(KINDS)}")
    if around is not None and kind != "html":
        raise InvalidInput("--around is for html. Give the others a window, with --from and --to")
    if kind == "duckdb" and start != "start":
        raise InvalidInput("a duckdb file has all the history up to --to, so leave out --from")
    if not kv_history and kind != "duckdb":
        raise InvalidInput("--no-kv-history is for duckdb")
    path, window = os.fspath(output), window_of(context, start)
    home = context.head.generation.home
    target = Path(path).resolve()
    if target.parent == home or any(target.is_relative_to(home / own) for own in ("store", "base")):
        raise InvalidInput(
            f"cannot write {path}: that is inside the home, among the log's own files"
        )
    is_one_file = path.lower().endswith(f".{kind}") or kind not in ("parquet", "avro")
    with ExitStack() as stack:
        # An export leaves tables behind, so it gets a context of its own.
        own = stack.enter_context(context.at(context.position.text))
        writers: Mapping[str, Callable[[Path], int]]
        if kind == "parquet":
            writers = {
                n: partial(write_parquet, own, q) for n, q in parquet_queries(window).items()
            }
        elif kind == "duckdb":
            writers = {"events": partial(write_duckdb, own, kv_history=kv_history)}
        elif kind == "avro":
            cut = stack.enter_context(
                closing(Snapshot(own.head.generation, needed_cut(own, window)))
            )
            groups = {"events": TOPICS} if is_one_file else {topic: (topic,) for topic in TOPICS}
            writers = {name: partial(write_avro, cut, topics) for name, topics in groups.items()}
        else:
            page = partial(write_page, start=start, around=around)
            write = (
                page if kind == "html" else write_perfetto if kind == "perfetto" else write_shiviz
            )
            writers = {"events": partial(write, own, window)}
        targets = {"events": path} if is_one_file else _in_folder(path, kind, writers)
        drafts = {name: stack.enter_context(replacing(target)) for name, target in targets.items()}
        counts = {name: writers[name](draft) for name, draft in drafts.items()}
        size = sum(draft.stat().st_size for draft in drafts.values())
    return Exported(tuple(targets.values()), counts.get("events", sum(counts.values())), size)


def _in_folder(path: str, suffix: str, names: Mapping[str, object]) -> dict[str, str]:
    try:
        Path(path).mkdir(exist_ok=True)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidInput(
            f"cannot make the folder {path}: {cause}. One file ends in .{suffix}"
        ) from None
    return {name: str(Path(path, f"{name}.{suffix}")) for name in names}
