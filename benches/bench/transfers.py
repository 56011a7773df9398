"""Whole files from an SFTP server, beside rclone."""

import filecmp
import random
from contextlib import ExitStack
from pathlib import Path

from rig.loopback import SlowLink
from rig.servers import Server
from rig.site import TO_FOLDER, Site, finished_files

from .race import Plan, Result, megabytes, race

ROUND_TRIP_S = 0.040


def sftp_large(plan: Plan) -> Result:
    return download(plan, 1, plan.count(500_000_000), slow=False)


def sftp_small(plan: Plan) -> Result:
    return download(plan, plan.count(3000), 4096, slow=False)


def sftp_large_40ms(plan: Plan) -> Result:
    return download(plan, 1, plan.count(200_000_000), slow=True)


def sftp_small_40ms(plan: Plan) -> Result:
    return download(plan, plan.count(100), 4096, slow=True)


def download(plan: Plan, count: int, size: int, slow: bool) -> Result:
    with Site(plan.memory) as site, Server("openssh") as server, ExitStack() as stack:
        dice = random.Random(7)
        for number in range(count):
            with (server.folder / f"{number:06}.bin").open("wb") as file:
                file.writelines(dice.randbytes(min(size - start, 1 << 20)) for start in range(0, size, 1 << 20))
        originals = finished_files(server.folder)

        port = stack.enter_context(SlowLink(server.port, ROUND_TRIP_S)).port if slow else server.port
        known_hosts = Path(server["known_hosts"])
        known_hosts.write_text(known_hosts.read_text().replace(f":{server.port} ", f":{port} "))
        keys = server["keys"].replace(f":{server.port}/", f":{port}/")
        site.job(f'[source]\n{keys}format = "raw"\nsettle = "0s"', TO_FOLDER)
        rclone = ["rclone", "copy", "--quiet", "--config=", f":sftp:{server.folder}", "out", "--sftp-host=127.0.0.1"]
        rclone += [f"--sftp-port={port}", f"--sftp-user={server['user']}", f"--sftp-key-file={server['key_file']}"]
        rclone += ["--sftp-shell-type=none", "--sftp-disable-hashcheck"]  # the server has no shell to ask

        def check(copies: list[Path]) -> None:
            filecmp.clear_cache()
            for copy, original in zip(copies, originals, strict=True):
                assert copy.name == original.name and filecmp.cmp(copy, original, shallow=False), f"{copy} differs"

        link = f" at a {ROUND_TRIP_S * 1000:.0f} ms round trip" if slow else ""
        work = f"SFTP{link}: {count:,} {'file' if count == 1 else 'files'}, {megabytes(*originals)}"
        return race(plan, site, work, {"rclone": rclone}, check)
