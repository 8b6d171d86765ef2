"""Finds damaged files of the store by their checksums, which DuckDB does not test."""

from contextlib import suppress
from pathlib import Path

from fabriclog.projections.query.catalog import catalog_damage
from fabriclog.projections.store.home import Home
from fabriclog.projections.store.manifest import Manifest, Part
from fabriclog.projections.store.parts import find_damage

# So much is read before every answer, smallest files first. That is all of a small store.
_ALWAYS_CHECKED_BYTES = 8 << 20


def check_all(home: Home, manifest: Manifest) -> list[str]:
    """Read every file, and say what is damaged. The next quick check then finds it too."""
    damage = [*_damage_in(home, manifest.all_parts()), *catalog_damage(home)]
    if damage:
        with suppress(OSError):
            _marker(home).unlink()
    return damage


def check_quickly(home: Home, manifest: Manifest) -> list[str]:
    """Say what is damaged among the small files, and those touched since the last check.

    A damaged catalog is not reported but withdrawn, as publishing it again costs nothing.
    """
    checked_ns, budget = _checked_at(home), _ALWAYS_CHECKED_BYTES
    stats = {part: _stat(home.data / part.file) for part in manifest.all_parts()}
    touched = [part for part, (_, changed_ns) in stats.items() if changed_ns >= checked_ns]
    small = [
        part
        for part, (size, _) in sorted(stats.items(), key=lambda item: item[1])
        if (budget := budget - size) >= 0
    ]
    damage = _damage_in(home, list(dict.fromkeys([*touched, *small])))
    if home.catalog.exists() and home.catalog.stat().st_mtime_ns >= checked_ns:
        with suppress(OSError):
            if catalog_damage(home):
                home.catalog.unlink()
    if touched and not damage:
        note_checked(home)
    return damage


def note_checked(home: Home) -> None:
    with suppress(OSError):
        _marker(home).write_text(_place(home))


def _damage_in(home: Home, parts: list[Part]) -> list[str]:
    return [found for part in parts if (found := find_damage(home.data, part))]


def _marker(home: Home) -> Path:
    return home.generations / "checked"


def _place(home: Home) -> str:
    """What identifies this copy of a home, which must not inherit the check of another."""
    return str(home.data.stat().st_ino)


def _checked_at(home: Home) -> int:
    try:
        marker = _marker(home)
        return marker.stat().st_mtime_ns if marker.read_bytes() == _place(home).encode() else 0
    except OSError:
        return 0


def _stat(path: Path) -> tuple[int, float]:
    try:
        status = path.stat()
    except OSError:
        return 0, float("inf")
    return status.st_size, status.st_ctime_ns
