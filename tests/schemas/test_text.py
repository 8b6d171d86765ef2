import bz2
import codecs
import gzip
import io
import lzma
import os
import sys
import tarfile

import pytest
from xopen import xopen

from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.text import open_text

TEXT = "name,owner\n\nnœud-1,Zoë\u2028 日本\n"
LINES = ["name,owner\n", "\n", "nœud-1,Zoë\u2028 日本\n"]


def read(tmp_path, data, **options):
    path = tmp_path / "input"
    path.write_bytes(data)
    with open_text(path, **options) as lines:
        return list(lines)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_way_of_saving_reads_alike(tmp_path, pack, ending, mark, encoding):
    assert read(tmp_path, pack((mark + TEXT.replace("\n", ending)).encode(encoding))) == LINES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_an_encoding_is_only_for_text_that_is_not_marked_as_unicode(tmp_path, encoding):
    assert read(tmp_path, TEXT.encode(encoding), encoding="cp1252") == LINES


@pytest.mark.parametrize("is_piped", [False, True])
def test_unpacking_is_limited(tmp_path, monkeypatch, is_piped):
    monkeypatch.setattr("fabriclog.schemas.text.UNPACKED_BYTES_FLOOR", 1 << 20)
    data = bz2.compress((b"a" * 999 + b"\n") * 2000)
    (tmp_path / "input").write_bytes(data)
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        path = "-" if is_piped else tmp_path / "input"
        with pytest.raises(InvalidInput, match="unpacks to more"), open_text(path) as lines:
            list(lines)


def test_zstd_is_read(tmp_path):
    with xopen(tmp_path / "input.zst", "wt", threads=0) as file:
        file.write(TEXT)
    assert read(tmp_path, (tmp_path / "input.zst").read_bytes()) == LINES


def test_a_byte_order_mark_inside_a_file_is_refused_with_its_line(tmp_path):
    with pytest.raises(InvalidInput, match="line 2: a byte order mark"):
        read(tmp_path, (codecs.BOM_UTF8 + b"a\n") * 2)


@pytest.mark.parametrize(("data", "lines"), [(b"", []), (codecs.BOM_UTF8, []), (b"a", ["a"])])
def test_tiny_files(tmp_path, data, lines):
    assert read(tmp_path, data) == lines


def test_legacy_text_names_its_line_or_reads_with_its_encoding(tmp_path):
    data = "a\nb\nZoë\n".encode("cp1252")
    with pytest.raises(InvalidInput, match="input, line 3: the text after 'Zo' is not UTF-8"):
        read(tmp_path, data)
    assert read(tmp_path, data, encoding="cp1252")[2] == "Zoë\n"
    with pytest.raises(InvalidInput, match="'klingon' is not an encoding"):
        read(tmp_path, data, encoding="klingon")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"a\n" * 1000)[:-12], "cut off"),
        (b"\x1f\x8bnot gzip at all", "cannot be read"),
        (b"\x28\xb5\x2f\xfd not zstd at all", "cannot be read"),
        (b"PK\x03\x04rest", "zip or tar archive"),
        (b"\x7fELF\x02\x01\x01\x00", "not a text file"),
        (gzip.compress(tarfile.TarInfo("a").tobuf()), "tar archive"),
    ],
    ids=["cut", "damaged", "damaged zstd", "zip", "binary", "tar"],
)
def test_what_is_not_text_says_what_it_is(tmp_path, data, message):
    with pytest.raises(InvalidInput, match=message):
        read(tmp_path, data)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(InvalidInput, match="absent: no such file"), open_text(tmp_path / "absent"):
        pass
    with pytest.raises(InvalidInput, match="is a folder"), open_text(tmp_path):
        pass


def test_standard_input_gives_a_line_before_the_pipe_is_closed(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
        os.write(writing, b"first\n")
        with open_text("-") as lines:
            assert next(lines) == "first\n"
            os.close(writing)
            assert list(lines) == []
        assert not pipe.closed


def test_progress_counts_the_bytes_of_the_packed_file(tmp_path):
    data, counts = gzip.compress(os.urandom(200_000).hex().encode()), []
    read(tmp_path, data, on_bytes=counts.append)
    assert counts == sorted(counts)
    assert counts[0] < counts[-1] == len(data)
