"""Runs a command in a new network namespace that has only loopback: `python isolated.py COMMAND...`.

Some of the engines' servers listen on every address, and some engines send usage reports. Neither reaches anyone here.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 1
# The kernel's struct ifreq: an interface's name and its flags.
IFREQ = struct.Struct("16sH22x")


def interface_flags(request, name, flags=0):
    with socket.socket() as handle:
        return IFREQ.unpack(fcntl.ioctl(handle, request, IFREQ.pack(name.encode(), flags)))[1]


def is_isolated():
    return [name for _, name in socket.if_nameindex() if interface_flags(SIOCGIFFLAGS, name) & IFF_UP] == ["lo"]


def isolate():
    user, group = os.geteuid(), os.getegid()
    # The new user namespace lets a user other than root make the network namespace.
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}; user namespaces must be allowed")
    for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
        Path("/proc/self", name).write_text(text)
    interface_flags(SIOCSIFFLAGS, "lo", IFF_UP)


if __name__ == "__main__":
    isolate()
    os.execvp(sys.argv[1], sys.argv[1:])
