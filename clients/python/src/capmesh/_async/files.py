"""The files of a session's conversation. They move in chunks, and only `read` holds a whole one in memory."""

import inspect
import io
import os
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import IO, Any

import grpc

from .. import errors
from .._endpoint import StrPath
from .._io import AsyncChunks, async_iterate, async_on_disk
from ..registry.v1 import files_pb2 as pb
from ..registry.v1.files_pb2_grpc import FileServiceStub
from .link import AsyncLink

CHUNK_BYTES = 1 << 20
#: The mesh gives an upload 15 minutes.
TRANSFER_TIMEOUT_S = 16 * 60


def _bare(name: str) -> str:
    """A file may also be named by its `path`, at which tools find it."""
    return name.removeprefix("/files/")


async def _chunks_of(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await async_on_disk(file.read, CHUNK_BYTES):
        yield chunk


class AsyncFiles:
    def __init__(self, link: AsyncLink, session_id: str) -> None:
        self._link = link
        self._rpcs = link.stub(FileServiceStub)
        self._session_id = session_id

    async def upload(self, path: StrPath, name: str = "") -> pb.File:
        """Stores a local file, by default under its own name. A tool finds it at the answer's `path`."""
        if not os.path.isfile(path):
            raise FileNotFoundError(f"{os.fspath(path)} is not a regular file")

        async def attempt() -> pb.File:
            with open(path, "rb") as file:
                return await self._send(name or Path(path).name, _chunks_of(file), os.fstat(file.fileno()).st_size)

        return await self._link.retry(attempt, True)

    async def put(self, name: str, source: bytes | IO[bytes] | AsyncChunks) -> pb.File:
        """Stores bytes, an open file or a stream of chunks. The last two can be read only once, so are not retried."""
        if isinstance(source, str | os.PathLike):
            raise TypeError("`put` takes bytes: encode a text, or give a path to `upload`")
        if isinstance(source, bytes | bytearray):
            data = bytes(source)
            return await self._link.retry(lambda: self._send(name, _chunks_of(io.BytesIO(data)), len(data)), True)
        # Some streams have a `read` too, which is a coroutine.
        is_file = hasattr(source, "read") and not inspect.iscoroutinefunction(source.read)
        chunks: Any = source
        try:
            return await self._send(name, _chunks_of(chunks) if is_file else async_iterate(chunks), None)
        except grpc.RpcError as failure:
            raise errors.from_rpc_error(failure) from None

    async def download(self, name: str, path: StrPath) -> None:
        """Writes a file to `path`, which is replaced only once the last byte has come."""
        partial = Path(path).with_name(f".capmesh-{uuid.uuid4().hex}")

        async def attempt() -> None:
            with partial.open("wb") as file:
                async with aclosing(self._receive(self._named(name))) as chunks:
                    async for chunk in chunks:
                        await async_on_disk(file.write, chunk)

        try:
            await self._link.retry(attempt, True)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    async def stream(self, name: str) -> AsyncGenerator[bytes, None]:
        """A file in chunks of at most 1 MiB, as for an HTTP response. It is not retried."""
        try:
            async with aclosing(self._receive(self._named(name))) as chunks:
                async for chunk in chunks:
                    yield chunk
        except grpc.RpcError as failure:
            raise errors.from_rpc_error(failure) from None

    async def read(self, name: str) -> bytes:
        return await self._read(self._named(name))

    async def delete(self, name: str) -> None:
        request = pb.DeleteFileRequest(session_id=self._session_id, name=_bare(name))
        await self._link.ask(self._rpcs.DeleteFile, request, repeatable=False)

    def _named(self, name: str) -> pb.GetFileRequest:
        return pb.GetFileRequest(session_id=self._session_id, name=_bare(name))

    async def _read(self, request: pb.GetFileRequest) -> bytes:
        async def attempt() -> bytes:
            return b"".join([chunk async for chunk in self._receive(request)])

        return await self._link.retry(attempt, True)

    async def _receive(self, request: pb.GetFileRequest) -> AsyncGenerator[bytes, None]:
        messages = self._rpcs.GetFile(request, timeout=TRANSFER_TIMEOUT_S)
        try:
            async for message in messages:
                if message.chunk:
                    yield message.chunk
        finally:
            messages.cancel()

    async def _send(self, name: str, chunks: AsyncIterable[bytes], size: int | None) -> pb.File:
        failures: list[Exception] = []

        async def messages() -> AsyncIterator[pb.PutFileRequest]:
            try:
                yield pb.PutFileRequest(session_id=self._session_id, name=_bare(name), size=size)
                sent = 0
                async for chunk in chunks:
                    sent += len(chunk)
                    for start in range(0, len(chunk), CHUNK_BYTES):
                        yield pb.PutFileRequest(chunk=bytes(chunk[start : start + CHUNK_BYTES]))
                if size is None:
                    # Only this tells the mesh that the stream was not cut short.
                    yield pb.PutFileRequest(size=sent)
            except Exception as failure:
                failures.append(failure)
                raise

        try:
            return (await self._rpcs.PutFile(messages(), timeout=TRANSFER_TIMEOUT_S)).file
        except BaseException:
            # When the source fails, gRPC cancels the RPC and reports only that.
            if failures:
                raise failures[0] from None
            raise

    async def list(self) -> list[pb.File]:
        request = pb.ListFilesRequest(session_id=self._session_id)
        return [*(await self._link.ask(self._rpcs.ListFiles, request)).files]
