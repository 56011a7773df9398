"""Times tidepoll beside its peers, checks every output, and prints a Markdown table."""

import argparse
import os
import re
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from . import (
    apis,
    brokers,
    contracts,
    conversions,
    databases,
    idle,
    lake,
    live,
    mirrors,
    reports,
    stages,
    statements,
    tables,
    transfers,
)
from .race import Plan, Result

Benchmark = Callable[[Plan], Result]

# Those whose time should grow in step with their input.
SCALING: list[Benchmark] = [
    conversions.csv_jsonl,
    conversions.csv_xml,
    conversions.json_csv,
    conversions.xml_jsonl,
    conversions.jq_map,
    conversions.cast_filter_map,
    conversions.csv_parquet,
    conversions.parquet_jsonl,
    contracts.validate,
    statements.layouts,
    reports.csv_fixed,
    reports.csv_xlsx,
    stages.group,
    stages.changes,
    stages.windows,
    stages.sliding,
    stages.join,
    stages.replay,
    databases.postgres_jsonl,
    databases.csv_postgres,
    tables.mirror,
    lake.delta_mirror,
    tables.compare,
    tables.upsert,
    tables.ties,
    tables.open_transaction,
    transfers.sftp_large,
    transfers.sftp_small,
    transfers.s3_in_large,
    transfers.s3_in_small,
    transfers.s3_out_large,
    transfers.s3_out_small,
    idle.idle_poll,
    idle.log_tail,
    live.queue,
]
OTHERS: list[Benchmark] = [
    conversions.csv_jsonl_disk,
    stages.changes_small,
    databases.postgres_first_poll,
    transfers.sftp_large_40ms,
    transfers.sftp_small_40ms,
    idle.idle_jobs,
    mirrors.idle_tables,
    mirrors.delete_found,
    apis.parents,
    idle.idle_mailbox,
    brokers.kafka_out,
    brokers.kafka_in,
    brokers.rabbitmq_out,
    brokers.rabbitmq_in,
    live.concurrency,
    live.cluster_state,
    live.webhooks,
    live.watch,
    live.notify,
]


def name_of(benchmark: Benchmark) -> str:
    return benchmark.__name__.replace("_", "-")


def beside_peers(benchmark: Benchmark, plan: Plan) -> list[str]:
    result = benchmark(plan)
    return [result.work, result.ours, f"{result.peak_mib:.0f} MiB", result.peers, result.speed_up]


def ten_times(benchmark: Benchmark, plan: Plan) -> list[str]:
    """Both sizes run on disk, since the larger may not fit in memory."""
    plan = replace(plan, runs=1, with_peers=False, memory=plan.disk)
    small, large = benchmark(plan), benchmark(replace(plan, scale=plan.scale * 10))
    growth = f"{large.seconds / small.seconds:.1f}×" if small.seconds and large.seconds else ""
    return [large.work, large.ours, growth, f"{small.peak_mib:.0f} MiB", f"{large.peak_mib:.0f} MiB"]


def setting() -> str:
    def version_of(*command: str) -> str:
        printed = subprocess.run(command, capture_output=True, text=True).stdout
        return str(re.findall(r"\d+\.[\d.]+", printed)[0])

    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    tools = [f"tidepoll {version_of(os.environ['TIDEPOLL_BIN'], '--version')}"]
    tools += [f"{package} {version(package)}" for package in ("polars", "duckdb", "lxml", "orjson", "jsonschema-rs")]
    tools += [f"{program} {version_of(program, '--version')}" for program in ("psql", "rclone", "jq")]
    return f"{len(os.sched_getaffinity(0))} cores of {processor[0]}, {gib:.0f} GiB of memory. {', '.join(tools)}."


def main() -> int:
    known = {name_of(benchmark): benchmark for benchmark in SCALING + OTHERS}
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each size (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="runs behind each median (default: 3)")
    parser.add_argument("--no-peers", action="store_true", help="time tidepoll alone")
    parser.add_argument("--against", type=Path, metavar="BINARY", help="another build of tidepoll, as one more peer")
    parser.add_argument("--ten-times", action="store_true", help="compare each size with ten times it; needs 40 GB")
    parser.add_argument("--memory", type=Path, default=Path("/dev/shm"), help="a folder in memory (default: /dev/shm)")
    parser.add_argument("--disk", type=Path, default=Path("/var/tmp"), help="a folder on disk (default: /var/tmp)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no benchmark is called {', '.join(unknown)}; there are {', '.join(known)}")
    if options.scale <= 0 or options.runs < 1:
        parser.error("--scale and --runs must be above zero")

    plan = Plan(options.scale, options.runs, not options.no_peers, options.memory.resolve(), options.disk.resolve())
    plan = replace(plan, other_build=options.against and options.against.resolve())
    chosen = [known[name] for name in options.names]
    if options.ten_times:
        measure, chosen = ten_times, chosen or SCALING
        columns = ["Work", "tidepoll", "Time, against a tenth of it", "Memory at a tenth", "Memory"]
    else:
        measure, chosen = beside_peers, chosen or SCALING + OTHERS
        columns = ["Work", "tidepoll", "Memory", "Peers", "Speed against the fastest peer"]

    print(f"{setting()}\n\n| Name | {' | '.join(columns)} |\n{'|---' * 6}|", flush=True)
    failed, start = False, time.monotonic()
    for benchmark in chosen:
        try:
            cells = measure(benchmark, plan)
        except Exception:
            traceback.print_exc()
            failed, cells = True, ["FAILED", "", "", "", ""]
        print(f"| `{name_of(benchmark)}` | {' | '.join(cells)} |", flush=True)
    print(f"\nThat took {time.monotonic() - start:.0f} s.", file=sys.stderr)
    return int(failed)


sys.exit(main())
