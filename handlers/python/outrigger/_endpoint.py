"""Listens under one rule: off a unix socket and loopback, mutual TLS unless plaintext is asked for by name."""

import ipaddress
import os
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from ._handler import log

# The smallest sun_path among the supported systems, less its NUL.
_MAX_SOCKET_PATH = 103
_TLS_FLAGS = "--tls-cert, --tls-key and --tls-ca"


@dataclass(frozen=True)
class Address:
    path: str = ""
    host: str = ""
    port: int = 0

    @property
    def local(self) -> bool:
        try:
            return (
                bool(self.path) or self.host == "localhost" or ipaddress.ip_address(self.host.strip("[]")).is_loopback
            )
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"unix:{self.path}" if self.path else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    def bad(why: str) -> ValueError:
        return ValueError(f"address {text!r} {why}: use unix:///path/to.sock or host:port")

    if text.startswith("unix:"):
        path = text.removeprefix("unix:").removeprefix("//")
        if not path or (text.startswith("unix://") and not path.startswith("/")):
            raise bad("has no absolute path")
        if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
            raise ValueError(f"socket path {path!r} is longer than the {_MAX_SOCKET_PATH} bytes that a socket allows")
        return Address(path=path)
    if "://" in text:
        raise bad("has an unknown scheme")
    parts = re.fullmatch(r"(\[[^\]]+\]|[^:]*):([0-9]{1,5})", text)
    if not parts or int(parts[2]) > 65535:
        raise bad("has no valid port")
    return Address(host=parts[1] or "[::]", port=int(parts[2]))


@dataclass(frozen=True)
class Security:
    cert: str = ""
    key: str = ""
    ca: str = ""
    plaintext: bool = False

    def credentials(self, address: Address) -> grpc.ServerCredentials | None:
        files = (self.cert, self.key, self.ca)
        if not any(files):
            if address.local or self.plaintext:
                return None
            raise ValueError(
                f"{address} is neither a unix socket nor loopback: set {_TLS_FLAGS} for mutual TLS, or --plaintext"
            )
        if self.plaintext:
            raise ValueError(f"--plaintext contradicts {_TLS_FLAGS}: choose one")
        if not all(files):
            raise ValueError(f"mutual TLS needs all of {_TLS_FLAGS}")
        return grpc.dynamic_ssl_server_credentials(self._load(), self._reload, require_client_authentication=True)

    def _load(self) -> grpc.ServerCertificateConfiguration:
        # gRPC would only say that it failed to bind.
        check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            check.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            raise ValueError(f"--tls-cert {self.cert} and --tls-key {self.key}: {error}") from error
        try:
            check.load_verify_locations(self.ca)
        except OSError as error:
            raise ValueError(f"--tls-ca {self.ca}: {error}") from error
        cert, key, ca = (Path(file).read_bytes() for file in (self.cert, self.key, self.ca))
        return grpc.ssl_server_certificate_configuration([(key, cert)], ca)

    def _reload(self) -> grpc.ServerCertificateConfiguration | None:
        """Runs at every handshake, so that a rotated CA takes effect as surely as a rotated certificate."""
        try:
            return self._load()
        except (OSError, ValueError) as error:
            log.warning("keeping the previous certificates: %s", error)
            return None


def listen(server: grpc.aio.Server, text: str, security: Security) -> Address:
    """Binds the server, and returns the address with the port that it got."""
    address = parse_address(text)
    credentials = security.credentials(address)
    if address.path:
        _check_socket_path(Path(address.path))
    try:
        if credentials is None:
            port = server.add_insecure_port(str(address))
        else:
            port = server.add_secure_port(str(address), credentials)
    except RuntimeError as error:
        raise ValueError(f"cannot listen on {address}: it is in use, or not ours to bind") from error
    return address if address.path else Address(host=address.host, port=port)


def _check_socket_path(path: Path) -> None:
    """gRPC replaces any socket in its way. That is right for what a killed process left, but not for a live one."""
    if not path.parent.is_dir():
        raise ValueError(f"the folder {path.parent} does not exist")
    if not path.exists():
        return
    if not path.is_socket():
        raise ValueError(f"{path} exists and is no socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return
    raise ValueError(f"{path} is in use by another process")
