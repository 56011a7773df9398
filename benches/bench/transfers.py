"""Whole files from an SFTP server, and to and from S3, beside rclone."""

import filecmp
import random
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rig.loopback import SlowLink
from rig.servers import Server
from rig.site import FROM_FOLDER, TO_FOLDER, Site, finished_files

from .race import Plan, Result, megabytes, race, start_afresh, timed

ROUND_TRIP_S = 0.040


def sftp_large(plan: Plan) -> Result:
    return download(plan, 1, plan.count(500_000_000), slow=False)


def sftp_small(plan: Plan) -> Result:
    return download(plan, plan.count(3000), 4096, slow=False)


def sftp_large_40ms(plan: Plan) -> Result:
    return download(plan, 1, plan.count(200_000_000), slow=True)


def sftp_small_40ms(plan: Plan) -> Result:
    return download(plan, plan.count(100), 4096, slow=True)


def s3_in_large(plan: Plan) -> Result:
    return bucket(plan, 1, plan.count(500_000_000), uploads=False)


def s3_in_small(plan: Plan) -> Result:
    return bucket(plan, plan.count(1000), 4096, uploads=False)


def s3_out_large(plan: Plan) -> Result:
    return bucket(plan, 1, plan.count(500_000_000), uploads=True)


def s3_out_small(plan: Plan) -> Result:
    return bucket(plan, plan.count(1000), 4096, uploads=True)


def download(plan: Plan, count: int, size: int, slow: bool) -> Result:
    with Site(plan.memory) as site, Server("openssh") as server, ExitStack() as stack:
        originals = write_files(server.folder, count, size)
        port = stack.enter_context(SlowLink(server.port, ROUND_TRIP_S)).port if slow else server.port
        known_hosts = Path(server["known_hosts"])
        known_hosts.write_text(known_hosts.read_text().replace(f":{server.port} ", f":{port} "))
        keys = server["keys"].replace(f":{server.port}/", f":{port}/")
        site.job(f'[source]\n{keys}format = "raw"\nsettle = "0s"', TO_FOLDER)
        rclone = ["rclone", "copy", "--quiet", "--config=", f":sftp:{server.folder}", "out", "--sftp-host=127.0.0.1"]
        rclone += [f"--sftp-port={port}", f"--sftp-user={server['user']}", f"--sftp-key-file={server['key_file']}"]
        rclone += ["--sftp-shell-type=none", "--sftp-disable-hashcheck"]  # the server has no shell to ask

        link = f" at a {ROUND_TRIP_S * 1000:.0f} ms round trip" if slow else ""
        return race(plan, site, f"SFTP{link}: {describe(originals)}", {"rclone": rclone}, partial(compare, originals))


def bucket(plan: Plan, count: int, size: int, uploads: bool) -> Result:
    with Site(plan.memory) as site, Server("minio") as server:
        originals = write_files(site.inbox, count, size)
        rclone = ["env", "-u", "AWS_CA_BUNDLE", "rclone", "--quiet", "--config=", "--s3-provider=Minio"]
        rclone += [f"--s3-endpoint={server['endpoint']}", f"--s3-access-key-id={server['access_key']}"]
        rclone += [f"--s3-secret-access-key={server['secret']}", "--s3-no-check-bucket"]
        up, down = [*rclone, "copy", "in", ":s3:lake/files"], [*rclone, "copy", ":s3:lake/files", "out"]
        if not uploads:
            timed(site, up)
            site.job(f'[source]\n{server["keys"]}format = "raw"', TO_FOLDER)
            return race(plan, site, f"From S3: {describe(originals)}", {"rclone": down}, partial(compare, originals))

        def reset() -> None:
            start_afresh(site)
            timed(site, [*rclone, "delete", ":s3:lake"])

        def check(_: list[Path]) -> None:
            timed(site, down)
            compare(originals, finished_files(site.outbox))

        site.job(FROM_FOLDER, 'format = "raw"', f"[[sink]]\n{server['keys']}")
        return race(plan, site, f"To S3: {describe(originals)}", {"rclone": up}, check, reset)


def write_files(folder: Path, count: int, size: int) -> list[Path]:
    dice = random.Random(7)
    for number in range(count):
        with (folder / f"{number:06}.bin").open("wb") as file:
            file.writelines(dice.randbytes(min(size - start, 1 << 20)) for start in range(0, size, 1 << 20))
    return finished_files(folder)


def compare(originals: list[Path], copies: list[Path]) -> None:
    filecmp.clear_cache()
    for copy, original in zip(copies, originals, strict=True):
        assert copy.name == original.name and filecmp.cmp(copy, original, shallow=False), f"{copy} differs"


def describe(files: list[Path]) -> str:
    return f"{len(files):,} {'file' if len(files) == 1 else 'files'}, {megabytes(*files)}"
