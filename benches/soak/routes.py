"""The jobs that move records as they are. Between them they use every kind of source and sink."""

import json
from datetime import datetime
from functools import partial

from rig.site import finished_files

from .count import in_rows
from .jobs import Jobs, Sink, Source
from .sinks import (
    FIXED_COLUMNS,
    to_command,
    to_delta,
    to_folder,
    to_http,
    to_kafka,
    to_mail,
    to_server,
    to_stdout,
    to_table,
)
from .sources import (
    DELETING,
    from_exports,
    from_folder,
    from_growing_file,
    from_http,
    from_kafka,
    from_mailbox,
    from_parents,
    from_server,
    from_table,
    from_webhook,
)


def folders(jobs: Jobs) -> None:
    jobs.add("kept", from_folder(jobs, ""), to_folder(jobs), to_server(jobs, "openssh"), to_table(jobs, "postgres"))
    jobs.add("deleted", from_folder(jobs), to_folder(jobs), to_table(jobs, "mariadb"))
    jobs.add("appended", from_growing_file(jobs), to_folder(jobs), to_command(jobs))


def file_servers(jobs: Jobs) -> None:
    jobs.add("sftp", from_server(jobs, "openssh", 'after = "move"\nmove_to = "done"'), to_table(jobs, "sqlite"))
    jobs.add("ftp", from_server(jobs, "vsftpd", DELETING), to_server(jobs, "proftpd-tls"))
    jobs.add("ftps", from_server(jobs, "proftpd-tls", ""), to_server(jobs, "vsftpd"))


def formats(jobs: Jobs) -> None:
    fixed = from_folder(jobs, f'{DELETING}\nformat = "fixed"\n{FIXED_COLUMNS}', ["txt"])
    jobs.add("fixed", fixed, to_folder(jobs, "xlsx"))
    jobs.add("workbooks", from_folder(jobs, formats=["xlsx"]), to_folder(jobs, "fixed"))


def tables(jobs: Jobs) -> None:
    by_part = 'concurrency = 4\nordering_key = "part"'
    jobs.add("postgres", from_table(jobs, "postgres", "id"), to_folder(jobs), to_http(jobs), settings=by_part)
    jobs.add("odbc", from_table(jobs, "postgres", "id", "odbc_url"), to_stdout(jobs))
    jobs.add("mysql", from_table(jobs, "mysql", "id"), to_folder(jobs, "parquet"))


def mirror(jobs: Jobs) -> None:
    """Rows are deleted, and changed without a word to the watermark. The two tables must end equal."""
    source, target = jobs.server("postgres"), jobs.server("mysql")
    source.sql("create table mirrored (id serial primary key, part varchar(9))")
    some = "id in (select id from mirrored order by random() limit {})"
    for statement in (
        "insert into mirrored (part) select 'a' from generate_series(1, 20)",
        f"update mirrored set part = left(md5(random()::text), 8) where {some.format(5)}",
        f"delete from mirrored where {some.format(15)}",
    ):
        jobs.feeds.repeat(1, partial(source.sql, statement))
    keys = f'type = "sql"\nurl = "{source["reader_url"]}"\ntables = ["mirrored"]\ncompare = "1s"\nmax_deletes = "100%"'
    rows = "select id, part from mirrored order by id"
    copy = Sink("mysql", f'type = "sql"\nurl = "{target["url"]}"\nmode = "mirror"', in_rows(partial(target.sql, rows)))
    jobs.add("mirror", Source("postgres, mirrored with deletes", keys, in_rows(partial(source.sql, rows))), copy)


def delta(jobs: Jobs) -> None:
    jobs.add("delta", from_folder(jobs, formats=["jsonl"]), to_delta(jobs, "append"))


def follows(jobs: Jobs) -> None:
    leader, follower = to_table(jobs, "mysql"), to_folder(jobs)
    leader = leader._replace(keys=f'{leader.keys}\nname = "leader"')
    follower = follower._replace(label="folder, following mysql", keys=f'{follower.keys}\nfollows = "leader"')
    jobs.add("followed", from_folder(jobs), leader, follower)


def queues(jobs: Jobs) -> None:
    keys = 'type = "queue"\nqueue = "orders"'
    built_in = jobs.through("built-in queue", from_table(jobs, "mariadb", "made_at"), keys, exactly_once=True)
    jobs.add("from-built-in", built_in, to_folder(jobs))
    keys += f'\nurl = "{jobs.server("nats")["url"]}"'
    jetstream = jobs.through("JetStream", from_table(jobs, "sqlite", "id"), keys, exactly_once=False)
    jobs.add("from-jetstream", jetstream, to_folder(jobs))


def kafka(jobs: Jobs) -> None:
    jobs.add("kafka", from_kafka(jobs), to_folder(jobs), to_kafka(jobs))


def rabbitmq(jobs: Jobs) -> None:
    source = jobs.through("RabbitMQ", from_folder(jobs, most=30), jobs.server("rabbitmq")["keys"], exactly_once=False)
    jobs.add("from-rabbitmq", source, to_folder(jobs))


def s3(jobs: Jobs) -> None:
    source = jobs.through("S3", from_folder(jobs), jobs.server("minio")["keys"], exactly_once=True, more=DELETING)
    jobs.add("from-s3", source, to_folder(jobs))


def azure(jobs: Jobs) -> None:
    source = jobs.through("Azure", from_folder(jobs), jobs.server("azurite")["keys"], exactly_once=True, more=DELETING)
    jobs.add("from-azure", source, to_folder(jobs))


def mail(jobs: Jobs) -> None:
    jobs.add("mail", from_mailbox(jobs), to_folder(jobs), to_mail(jobs))


def apis(jobs: Jobs) -> None:
    jobs.add("http", from_http(jobs), to_folder(jobs))
    jobs.add("parents", from_parents(jobs), to_folder(jobs))
    jobs.add("exports", from_exports(jobs), to_folder(jobs))


def webhook(jobs: Jobs) -> None:
    jobs.add("webhook", from_webhook(jobs, "webhook"), to_folder(jobs))


def tick(jobs: Jobs) -> None:
    """Only tidepoll knows how many ticks there were, so they can be checked just for repeats and order."""

    def complaint() -> str | None:
        lines = (line for file in finished_files(jobs.out / "ticks") for line in file.read_bytes().splitlines())
        ticks = [datetime.fromisoformat(json.loads(line)["event_time"]) for line in lines]
        return None if ticks and ticks == sorted(set(ticks)) else "The ticks are missing, repeated or out of order."

    jobs.write("tick", f'[source]\ntype = "tick"\n[[sink]]\ntype = "file"\npath = "{jobs.out}/ticks"')
    jobs.checks.append(complaint)


ALL = [folders, file_servers, formats, tables, mirror, delta, follows, queues]
ALL += [kafka, rabbitmq, s3, azure, mail, apis, webhook, tick]
