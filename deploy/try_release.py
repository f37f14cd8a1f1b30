"""Runs an archive and a wheel of `make dist`: their licences, one version everywhere, and a pool on loopback."""

import argparse
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from check_licences import missing_licences

ROOT = Path(__file__).parent.parent
MAX_WHEEL_SIZE = 48_000_000
COMMANDS = sorted({folder.name for folder in (ROOT / "cmd").iterdir()} - {"internal", "libmooncake"})
PRINT_VERSION = b"#include <stdio.h>\n#include <mooncake.h>\nint main(void) { return puts(mooncake_version()) < 0; }\n"
# The timeouts are long, since an emulator is slow.
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("MC_", "MOONCAKE_"))} | {
    "MC_RPC_TIMEOUT_MS": "120000",
    "MC_STALL_TIMEOUT_MS": "120000",
}

Words = list[str | Path]


def run(words: Words, stdin: bytes = b"", **env: str) -> bytes:
    done = subprocess.run(words, input=stdin, env=ENV | env, stdout=subprocess.PIPE, timeout=600)
    if done.returncode:
        sys.exit(f"{done.stdout.decode(errors='replace')}{shlex.join(map(str, words))} exited with {done.returncode}")
    return done.stdout


def expect(what: str, got: bytes, want: str) -> None:
    if got.decode().strip() != want:
        sys.exit(f"{what} gives {got!r}, not {want!r}")


@contextmanager
def server(words: Words, ready: bytes) -> Iterator[None]:
    """Runs a command, from the line of its log that has ready."""
    with subprocess.Popen(words, env=ENV, stderr=subprocess.PIPE) as process:
        try:
            log = b""
            while ready not in log:
                assert process.stderr
                if not (line := process.stderr.readline()):
                    sys.exit(f"{log.decode()}{shlex.join(map(str, words))} has ended")
                log += line
            yield
        finally:
            process.kill()


@contextmanager
def reserved_port() -> Iterator[int]:
    """A socket that does not listen keeps its port for a server that sets SO_REUSEADDR, as Go's do."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def check_versions(launch: Words, cc: Words, version: str, archive: Path, package: Path) -> None:
    for name in COMMANDS:
        want = f"{name} version {version}"
        expect(f"the archive's {name}", run([*launch, archive / "bin" / name, "--version"]), want)
        in_wheel = run([*launch, package / "lib/commands", "--version"], MOONCAKE_GO_COMMAND=name)
        expect(f"the wheel's {name}", in_wheel, want)
    for home in archive, package:
        program, flags = home / "print_version", [f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib"]
        run([*cc, "-xc", "-", "-o", program, *flags, "-lmooncake"], PRINT_VERSION)
        expect(f"{home.name}/lib/libmooncake.so", run([*launch, program]), version)


def check_portable(auditwheel: str, wheel: Path, package: Path) -> None:
    verdict = " ".join(run([auditwheel, "show", wheel]).decode().split())
    needs = re.search(r'following platform tag: "manylinux_2_(\d+)_', verdict)
    if not needs or int(needs[1]) > 28:
        sys.exit(f"{wheel.name} does not keep to its tag: {verdict}")
    if re.search(rb"\(R(UN)?PATH\)", run(["readelf", "--dynamic", *package.glob("lib/*")])):
        sys.exit(f"{wheel.name} looks for libraries in a folder of this host")


def check_pool(launch: Words, commands: Path) -> None:
    with tempfile.TemporaryDirectory() as data, reserved_port() as port, reserved_port() as pages:
        address = f"--master_server_address=127.0.0.1:{port}"
        master: Words = [*launch, commands / "mooncake_master", f"--data_dir={data}", f"--rpc_port={port}"]
        master += ["--rpc_address=127.0.0.1", "--metrics_host=127.0.0.1", f"--metrics_port={pages}", "--client_ttl=600"]
        holder: Words = [*launch, commands / "mooncake_client", address, "--host=127.0.0.1:0", "--port=0"]
        ctl: Words = [*launch, commands / "mooncakectl"]
        with server(master, b""), server([*holder, "--global_segment_size=65MiB"], b"holding a segment"):
            value = os.urandom(3 << 20 | 1)
            run([*ctl, "put", address, "key"], value)
            if run([*ctl, "get", address, "key"]) != value:
                sys.exit("a get gave other bytes than were put")
            print(run([*ctl, "doctor", address, "--size=4MiB", "--protocol=tcp", "--gpus=none"]).decode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "--version", "--cc", "--emulator", "--auditwheel":
        parser.add_argument(name, required=True)
    parser.add_argument("archive", type=Path)
    parser.add_argument("wheel", type=Path)
    args = parser.parse_args()
    if (size := args.wheel.stat().st_size) > MAX_WHEEL_SIZE:
        sys.exit(f"{args.wheel} has {size:,} bytes; the limit is {MAX_WHEEL_SIZE:,}")
    cc: Words = [*shlex.split(args.cc)]
    launch: Words = [*shlex.split(args.emulator)]

    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(args.wheel) as wheel:
        run(["tar", "-C", folder, "-xzf", args.archive])
        archive, package = Path(folder, args.archive.name.removesuffix(".tar.gz")), Path(folder, "mooncake")
        for item in wheel.infolist():
            os.chmod(wheel.extract(item, folder), item.external_attr >> 16 & 0o777)
        in_wheel = Path(folder, f"mooncake_go-{args.version}.dist-info/licenses")
        for licences, home in (archive, archive), (in_wheel, package):
            if missing := missing_licences(licences, [*home.glob("bin/*"), *home.glob("lib/*")]):
                sys.exit(f"the licence files in {licences.name} lack {', '.join(missing)}")
        check_portable(args.auditwheel, args.wheel, package)
        check_versions(launch, cc, args.version, archive, package)
        check_pool(launch, archive / "bin")
    print(f"{args.archive} and {args.wheel} ({size / 1e6:.1f} MB) work, and report {args.version}")


if __name__ == "__main__":
    main()
