"""An HTTP API with many parents."""

from typing import Any

from rig.loopback import Endpoint
from rig.site import TO_FOLDER, Site, finished_files

from .race import Plan, Result, timed

PAGE = 1000


def parents(plan: Plan) -> Result:
    count = plan.count(100_000)

    def page(target: str) -> Any:
        if not target.startswith("/records?from="):
            return [{"id": 1, "amount": 100}]
        start = int(target.partition("=")[2])
        accounts = [{"id": n, "name": f"Account {n}"} for n in range(start, min(start + PAGE, count))]
        return {"data": accounts, "next": f"?from={start + PAGE}" if start + PAGE < count else None}

    with Site(plan.disk) as site, Endpoint(page=page) as api:
        source = f'[source]\ntype = "http"\nurl = "{api.url}/{{parent.id}}?since={{watermark}}"\nwatermark = "id"'
        site.job(source, f'parent = {{ url = "{api.url}?from=0", records = "data" }}', TO_FOLDER)
        (seconds, mib), (idle_seconds, idle_mib) = (timed(site, site.command("run", "--once")) for _ in range(2))
        lines = sum(path.read_bytes().count(b"\n") for path in finished_files(site.outbox))
        assert lines == count, f"{lines} records for {count} parents"
        work = f"An HTTP API with {count:,} parents, each with one record"
        return Result(work, f"{seconds:.1f} s; an idle poll {idle_seconds:.1f} s", max(mib, idle_mib), seconds=seconds)
