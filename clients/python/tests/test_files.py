"""A conversation's files."""

import hashlib
import io
import os

import pytest
from capmesh import errors
from harness import python
from peers import Proxy


def stream_of(flavour, chunks):
    async def later():
        for chunk in chunks:
            yield chunk

    return later() if flavour.is_async else chunks


def test_files_go_in_and_come_out(flavour, session, tmp_path):
    data = os.urandom(2_500_000)
    (tmp_path / "path.bin").write_bytes(data)
    stored = [
        session.files.put("bytes.bin", data),
        session.files.put("chunks.bin", stream_of(flavour, [data[:5], b"", data[5:]])),
        session.files.put("open/file.bin", io.BytesIO(data)),
        session.files.upload(tmp_path / "path.bin"),
    ]
    assert {each.sha256 for each in stored} == {hashlib.sha256(data).hexdigest()}
    assert [each.path for each in session.files.list()] == [f"/files/{each.name}" for each in stored]

    session.files.download("bytes.bin", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"".join(session.files.stream("path.bin")) == data
    session.files.put("bytes.bin", b"")
    assert session.files.read("bytes.bin") == b""
    session.files.delete("bytes.bin")
    assert len(session.files.list()) == 3


def test_a_tool_reads_an_upload_and_writes_a_file(session):
    session.files.put("quiet.txt", b"hello")
    assert session.call("shout", {"name": "quiet.txt"}).files_written == ["loud.txt"]
    assert session.files.read("loud.txt") == b"HELLO"


def test_a_failed_transfer_changes_nothing(flavour, session, tmp_path):
    def breaking():
        yield b"half"
        raise OSError("the disk is gone")

    session.files.put("kept", b"whole")
    with pytest.raises(OSError, match="the disk is gone"):
        session.files.put("kept", stream_of(flavour, breaking()))
    assert session.files.read("kept") == b"whole"

    (tmp_path / "kept").write_text("mine")
    with pytest.raises(errors.NotFound):
        session.files.download("missing", tmp_path / "kept")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("kept", "mine")]
    with pytest.raises(errors.NotFound):
        list(session.files.stream("missing"))
    with pytest.raises(errors.InvalidInput):
        session.files.put("../up", bytes(5 << 20))
    with pytest.raises(TypeError):
        session.files.put("text", "not bytes")


def test_a_transfer_that_breaks_starts_again(flavour, mesh, key, tmp_path):
    data = bytes(3 << 20) + b"<cut>" * 20
    with Proxy(mesh.address) as proxy, flavour("Client")(proxy.address, key) as client:
        files = client.open_session().files
        proxy.cut_at, proxy.cuts = b"/files/twice", 1
        assert (files.put("twice", data).size, proxy.cuts) == (len(data), 0)
        proxy.cut_at, proxy.cuts = b"<cut>", 1
        files.download("twice", tmp_path / "copy")
        assert proxy.cuts == 0 and (tmp_path / "copy").read_bytes() == data


def test_a_file_is_never_in_memory_as_a_whole(flavour, mesh, key, tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(128 << 20)
    code = f"""
import asyncio, capmesh, re
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
async def main():
    files = (await capmesh.AsyncClient("{mesh.address}", "{key}").open_session()).files
    before = peak()
    await files.upload("large")
    await files.download("large", "copy")
    print(peak() - before)
asyncio.run(main())
"""
    if not flavour.is_async:
        code = code.replace("await ", "").replace("AsyncClient", "Client")
    assert int(python("-c", code, cwd=tmp_path)) < 64
    assert (tmp_path / "copy").stat().st_size == 128 << 20
    for each in tmp_path.iterdir():
        each.unlink()


def test_both_clients_take_a_plain_iterable(session):
    session.files.put("list", [b"a", b"", b"b"])
    session.files.put("generator", (chunk for chunk in (b"c", b"d")))
    assert (session.files.read("list"), session.files.read("generator")) == (b"ab", b"cd")


def test_a_file_can_be_named_by_its_path(session, tmp_path):
    path = session.files.put("files/loud.txt", b"old").path
    assert session.files.put(path, b"new").path == path == "/files/files/loud.txt"
    session.files.download(path, tmp_path / "copy")
    assert session.files.read(path) == b"".join(session.files.stream(path)) == b"new"
    assert (tmp_path / "copy").read_bytes() == b"new"
    session.files.delete(path)
    assert session.files.list() == []
