"""Which files a path stands for, and when a file must be read again."""

import glob
import hashlib
import os
from pathlib import Path

import pytest

from repro_pipelines.data.sources import listing
from repro_pipelines.data.sources.listing import disk
from repro_pipelines.errors import DataError, TransientError

PATHS = [
    "a.csv",
    "B.csv",
    ".a.csv",
    "a/b.csv",
    "a/b.txt",
    "a/.b.csv",
    "a/a/a/c.csv",
    "a b/é.csv",
    "a.csv.d/c.csv",
    ".d/e.csv",
    "x/a/y/f.csv",
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    for path in PATHS:
        (tmp_path / "files" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "files" / path).write_text(path)
    return tmp_path / "files"


@pytest.fixture
def settled(monkeypatch):
    """Files count as old at once, since a test cannot set a ctime."""
    monkeypatch.setattr(disk, "SETTLED_AFTER_S", -1)


@pytest.fixture
def reads(monkeypatch):
    """The paths of the files that are read."""
    paths = []
    chunks = listing.DiskFolder.chunks

    def counted(folder, file):
        paths.append(file.path)
        return chunks(folder, file)

    monkeypatch.setattr(listing.DiskFolder, "chunks", counted)
    return paths


def select(folder, location="."):
    return listing.select(location, folder, lambda name: name.startswith("."))


def digests(folder):
    return listing.digests_of(select(folder), folder)


def digests_by_hashlib(folder):
    paths = (file.path for file in select(folder).files)
    return {path: hashlib.sha256((folder / path).read_bytes()).hexdigest() for path in paths}


@pytest.mark.parametrize(
    "pattern",
    [
        *("*.csv", "?.csv", "[a-z].csv", ".*", "*/*", "*/.b*", ".d/*", "./a/*.csv", "a/../*.csv"),
        *("**", "**/*.csv", "a/**", "*/**", "**/a/**/*.csv", "**/**/c.csv", "a**/*", "no/*"),
    ],
)
def test_a_glob_finds_what_pythons_does(folder, pattern):
    for location in (pattern, f"{folder}/{pattern}"):
        names = glob.glob(str(Path(location)), root_dir=folder, recursive=True)  # noqa: PTH207
        selection = select(folder, location)
        assert [selection.prefix + file.path for file in selection.files] == sorted(
            {name for name in names if (folder / name).is_file()}
        )


def test_a_name_with_brackets_is_no_glob_if_it_is_there(folder):
    (folder / "a").rename(folder / "a [1]")
    assert select(folder, "a [1]").kind == "folder"
    assert select(folder, "a [1]/b.csv").kind == "file"


def test_links_are_followed_unless_they_are_broken_or_go_round(folder):
    (folder / "x/file").symlink_to("../a.csv")
    (folder / "x/folder").symlink_to("../a b")
    paths = [file.path for file in select(folder, "x").files]
    assert paths == ["a/y/f.csv", "file", "folder/é.csv"]
    (folder / "x/a/up").symlink_to("..")
    with pytest.raises(DataError, match="up is a link to a folder that holds it"):
        select(folder, "x")
    (folder / "a/gone.csv").symlink_to("nothing")
    with pytest.raises(DataError, match=r"gone\.csv is a link to nothing"):
        select(folder, "a/*.csv")


def test_a_pipe_and_a_name_that_is_not_utf8_are_refused_by_name(folder):
    os.mkfifo(folder / "a/pipe")
    with pytest.raises(DataError, match="pipe is a pipe"):
        select(folder, "a")
    (folder / "x" / os.fsdecode(b"caf\xe9.jpg")).touch()
    with pytest.raises(DataError, match=r"caf\\xe9\.jpg' is not UTF-8"):
        select(folder, "x")


def test_only_new_and_changed_files_are_read_again(folder, settled, reads):
    assert digests(folder) == digests_by_hashlib(folder)
    reads.clear()
    (folder / "new").write_text("new")
    (folder / "a.csv").write_text("longer than it was")
    assert digests(folder) == digests_by_hashlib(folder)
    assert reads == ["a.csv", "new"]


def test_an_edit_that_keeps_the_size_and_mtime_is_noticed(folder, settled):
    digests(folder)
    before = (folder / "a.csv").stat()
    while (folder / "a.csv").stat().st_ctime_ns == before.st_ctime_ns:
        (folder / "a.csv").write_text("A.CSV")
    os.utime(folder / "a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests(folder) == digests_by_hashlib(folder)


def test_a_write_within_the_clocks_tick_is_noticed(folder, monkeypatch):
    # This file system's clock is too fine to show it, so its times are made to stand still.
    monkeypatch.setattr(disk, "_stamp", lambda status: f"{status.st_size} {status.st_ino}")
    monkeypatch.setattr(disk, "SETTLED_AFTER_S", 3600)
    digests(folder)
    (folder / "a.csv").write_text("A.CSV")
    assert digests(folder) == digests_by_hashlib(folder)


def test_a_file_that_changes_after_the_listing_gives_no_digest(folder, settled):
    selection = select(folder)
    (folder / "a.csv").write_text("longer than it was")
    with pytest.raises(TransientError, match=r"a\.csv changed while it was being read"):
        listing.digests_of(selection, folder)


def test_the_cache_has_no_names_and_is_safe_to_damage_or_lose(folder, settled, tmp_path):
    expected = digests(folder)
    (cache,) = (tmp_path / "cache/digests").iterdir()
    content = cache.read_bytes()
    assert b".csv" not in content
    with_a_wrong_digest = content.replace(expected["a.csv"].encode(), expected["B.csv"].encode())
    for damaged in (with_a_wrong_digest, content[:-9], b"", b"\xff\n\0"):
        cache.write_bytes(damaged)
        assert digests(folder) == expected
    cache.unlink()
    cache.mkdir()
    assert digests(folder) == expected
