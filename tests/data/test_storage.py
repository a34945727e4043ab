import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from fewsweep.models.errors import InputError
from fewsweep.pipeline.data.storage import LocalFolder, open_folder
from fewsweep.pipeline.data.transfer import fetch_pack, open_pack, store_pack
from helpers import TINY, sets


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    return open_folder(request.getfixturevalue("bucket") if request.param == "s3" else "shared")


def test_files_are_written_listed_and_removed(folder):
    assert (folder.names(), folder.read("a")) == ([], None)
    large = bytes(range(256)) * 50_000  # uploaded in parts
    folder.write({"a.gz": b"as it is", "b/large": large})
    again = open_folder(str(folder))
    assert (again.read("a.gz"), (again / "b").read("large")) == (b"as it is", large)
    assert again.names() == ["a.gz", "b"]
    for name in ("a.gz", "b", "absent"):
        folder.remove(name)
    assert folder.names() == []


def test_a_file_that_is_being_replaced_is_read_whole(folder):
    versions = [bytes([number]) * (10 + number % 2 * 20) for number in range(80)]
    folder.write({"file": versions[0]})
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(lambda: [folder.write({"file": data}) for data in versions])
        while not writing.done():
            assert folder.read("file") in versions
    assert len(writing.result()) == 80


@pytest.mark.parametrize("location", ["gs://bucket", "s3://", "s3://key:hush@bucket/a"])
def test_other_uris_are_refused_without_repeating_a_secret(location):
    with pytest.raises(InputError, match="s3://BUCKET/FOLDER") as refusal:
        open_folder(location)
    assert "hush" not in str(refusal.value)


def test_a_pack_is_fetched_once_and_mended_when_damaged(pack, folder, tmp_path, monkeypatch):
    store_pack(pack, folder)
    fetched, read = [], type(folder).read

    def counting(self, name):
        fetched.extend([name] if self == folder else [])
        return read(self, name)

    monkeypatch.setattr(type(folder), "read", counting)
    with ThreadPoolExecutor() as pool:
        copies = list(
            pool.map(fetch_pack, [folder] * 4, [pack.manifest.digest] * 4, [tmp_path] * 4)
        )
    assert [copy.manifest for copy in copies] == [pack.manifest] * 4
    assert sorted(fetched) == LocalFolder(pack.folder).names()

    shard = pack.manifest.shards[0].file
    fetched.clear()
    (copies[0].folder / shard).write_bytes(b"damaged")
    fetch_pack(folder, pack.manifest.digest, tmp_path)
    assert fetched == ["manifest.json", shard]


def test_another_pack_or_a_damaged_one_is_not_taken(pack, tmp_path):
    source = LocalFolder(shutil.copytree(pack.folder, tmp_path / "source"))
    with pytest.raises(InputError, match="and not other"):
        fetch_pack(source, "other", tmp_path)
    source.write({pack.manifest.shards[-1].file: b"damaged"})
    with pytest.raises(InputError, match="missing or damaged"):
        fetch_pack(source, pack.manifest.digest, tmp_path)
    assert not list(tmp_path.glob("packs/*/manifest.json"))


@pytest.mark.slow
def test_commands_take_a_pack_in_a_bucket(cli, pack, bucket, tmp_path):
    with pytest.raises(InputError, match="is not a pack"):
        open_pack(bucket, tmp_path)
    store_pack(pack, open_folder(bucket))
    assert cli("train", "--pack", bucket, "--out", "m", *sets(**TINY | {"episodes": 1})).code == 0
    scored = cli("evaluate", "m", "--pack", bucket, "--episodes", 2, "--json")
    assert scored.json()["digest"] == pack.manifest.digest
    assert "on this machine" in cli("train", "--pack", bucket, "--out", bucket).err
