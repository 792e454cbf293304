"""Identifies the local user at the other end of a loopback connection."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def is_own_connection(client_port: int, server_port: int) -> bool:
    """Return whether this process's user, or on Linux root, opened the connection from `client_port` to `server_port`."""
    if sys.platform == "linux":  # A browser's sandbox hides its sockets from psutil, but not from the kernel's table.
        rows = [line.split() for path in Path("/proc/net").glob("tcp*") for line in path.read_text().splitlines()[1:]]
        ports = f"{client_port:04X}", f"{server_port:04X}"
        user_ids = {int(row[7]) for row in rows if (row[1][-4:], row[2][-4:]) == ports and row[9] != "0"}  # Inode 0: closed.
        return bool(user_ids) and user_ids <= {0, os.getuid()}
    user_name = psutil.Process().username()
    for process in psutil.process_iter(["username"]):
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp") if process.info["username"] == user_name else ()
            if any(each.raddr and (each.laddr.port, each.raddr.port) == (client_port, server_port) for each in sockets):
                return True
    return False
