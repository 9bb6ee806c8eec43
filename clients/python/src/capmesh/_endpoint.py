"""Finds the mesh and the key, in the same order as the command line."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from .errors import NotConfigured

StrPath = str | os.PathLike[str]
MAX_MESSAGE_BYTES = 20 << 20
#: While a request is open, a quiet connection is pinged after this time, and has as long again to answer.
KEEPALIVE_MS = 20_000


@dataclass(frozen=True)
class Endpoint:
    address: str
    key: str = field(repr=False)
    ca_file: StrPath | None = None

    def target(self) -> str:
        if "://" not in self.address or self.address.startswith("unix:"):
            return self.address
        url = urlsplit(self.address)
        if url.scheme not in ("http", "https") or not url.netloc or url.path.strip("/"):
            raise NotConfigured(f"{self.address} is no address: write host:port, https://host:port or unix:PATH")
        return url.netloc if url.port or url.scheme == "https" else f"{url.netloc}:80"

    def credentials(self) -> grpc.ChannelCredentials | None:
        """None for plain text."""
        if self.address.startswith("unix:") or not (self.ca_file or self.address.startswith("https://")):
            return None
        # Left to itself, gRPC trusts a list of its own in place of the system's.
        authorities = self.ca_file or ssl.get_default_verify_paths().cafile
        try:
            return grpc.ssl_channel_credentials(Path(authorities).read_bytes() if authorities else None)
        except OSError as error:
            raise NotConfigured(f"cannot read the certificate authorities: {error}") from error

    def options(self) -> list[tuple[str, int | str]]:
        options: list[tuple[str, int | str]] = [
            ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            # gRPC's own pause between connection attempts grows to two minutes, which would outlast every retry.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.keepalive_time_ms", KEEPALIVE_MS),
            # Which of these two bounds the wait for a ping's answer depends on gRPC's version.
            ("grpc.keepalive_timeout_ms", KEEPALIVE_MS),
            ("grpc.http2.ping_timeout_ms", KEEPALIVE_MS),
            # By default gRPC holds back its pings after the second, until it has data to send.
            ("grpc.http2.max_pings_without_data", 0),
            # A proxy that is set for the model's API must not get the key.
            ("grpc.enable_http_proxy", 0),
        ]
        # gRPC would send the socket's path as the authority, which is not valid HTTP/2.
        return options + [("grpc.default_authority", "localhost")] * self.address.startswith("unix:")


def find(address: str | None, key: str | None, state_dir: StrPath | None, ca_file: StrPath | None) -> Endpoint:
    if key is not None and not key.strip():
        # Falling back would give a caller that has lost its key the admin's.
        raise NotConfigured("the key is empty")
    key = (key or os.environ.get("CAPMESH_KEY", "")).strip()
    if not (key.isascii() and key.isprintable()):
        raise NotConfigured("the key has characters that no key has")
    address = address or os.environ.get("CAPMESH_SERVER")
    if address and not state_dir:
        if not key:
            raise NotConfigured(f"the mesh at {address} needs a key: give `key`, or set CAPMESH_KEY")
        return Endpoint(address, key, ca_file or os.environ.get("CAPMESH_CA_FILE"))

    states = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    folder = Path(state_dir or os.environ.get("CAPMESH_STATE_DIR") or Path(states, "capmesh")).expanduser()
    try:
        if _is_locked(folder / "lock"):
            return Endpoint((folder / "address").read_text().strip(), key or (folder / "admin.key").read_text().strip())
    except OSError as error:
        raise NotConfigured(f"cannot use the mesh in {folder}: {error}") from error
    raise NotConfigured(f"no mesh is running in {folder}: start `capmesh up`, or set CAPMESH_SERVER and CAPMESH_KEY")


def _is_locked(path: Path) -> bool:
    """A mesh that was killed leaves its address behind, and whoever has that port now must not get the admin key."""
    if not path.exists():
        return False
    import fcntl  # Windows lacks it, and has no local mesh.

    with path.open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
