"""Keeps a public server from sending a request on to a private one, such as a cloud's metadata service."""

import asyncio
import ipaddress
import socket
from contextlib import suppress
from typing import Any

from symnet_fast.downloads.download import Failure

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    if parsed.version == 6 and (parsed.ipv4_mapped or parsed in _NAT64):  # either ends in an IPv4 address
        parsed = ipaddress.IPv4Address(parsed.packed[-4:])
    return parsed.is_global


def public_socket(address_info: Any) -> socket.socket:
    """It judges the very address that is dialled, so a name cannot resolve one way for a check and another for use."""
    family, kind, protocol, _, address = address_info
    _require_public(address[0])
    return socket.socket(family, kind, protocol)


async def require_public_name(host: str) -> None:
    """A proxy dials for itself, so its targets are judged by what their names mean here, if they mean anything."""
    with suppress(socket.gaierror, UnicodeError):
        for *_, address in await asyncio.get_running_loop().getaddrinfo(host, None):
            _require_public(str(address[0]))


def _require_public(address: str) -> None:
    if not is_public(address):
        raise Failure("redirects from a public address to a private one")
