"""To and from Kafka beside kcat, on librdkafka's mock cluster, and to and from RabbitMQ beside pika."""

import subprocess
import sys
from pathlib import Path

from rig.servers import Server
from rig.site import FROM_FOLDER, TO_FOLDER, Site

from . import orders
from .race import Plan, Result, megabytes, race, start_afresh

# The mock keeps 5 MiB of each partition, and `serve` gives the topic 256.
KAFKA_ROWS = 1_000_000
RABBITMQ_ROWS = 50_000

PIKA = """
import pika, sys
url, verb = sys.argv[1:]
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
waiting = channel.queue_declare("orders", durable=True).method.message_count
if verb == "purge":
    print(channel.queue_purge("orders").method.message_count)
elif verb == "consume":
    channel.basic_qos(prefetch_count=1000)
    with open("out/orders.jsonl", "wb") as out:
        for _, (method, _, body) in zip(range(waiting), channel.consume("orders")):
            out.write(body + b"\\n")
            out.flush()
            channel.basic_ack(method.delivery_tag)
else:
    channel.confirm_delivery() if verb == "confirm" else channel.tx_select()
    for line in open("in/orders.jsonl", "rb"):
        channel.basic_publish("", "orders", line.rstrip(), pika.BasicProperties(delivery_mode=2), mandatory=True)
    verb == "confirm" or channel.tx_commit()
channel.connection.close()
"""


def kafka_out(plan: Plan) -> Result:
    rows = plan.rows(KAFKA_ROWS)
    with Site(plan.memory) as site, Server("kafka") as kafka:
        orders.write(source := site.inbox / "orders.jsonl", rows)
        site.job(FROM_FOLDER, "[[sink]]", kafka["keys"])
        totals = [0]

        def check(_: list[Path]) -> None:
            last_offsets = printed(site, *kcat(kafka), "-C", "-e", "-o", "-1", "-f", "%o\n").split()
            totals.append(sum(int(offset) + 1 for offset in last_offsets))
            assert totals[-1] - totals[-2] == rows, "a message was lost or repeated"

        peer = [*kcat(kafka), "-P", "-X", "enable.idempotence=true", "-l", str(source)]
        work = f"JSON Lines to Kafka: {rows:,} messages, {megabytes(source)}"
        return race(plan, site, work, {"kcat": peer}, check, rows=rows)


def kafka_in(plan: Plan) -> Result:
    rows = plan.rows(KAFKA_ROWS)
    with Site(plan.memory) as site, Server("kafka") as kafka:
        orders.write(source := site.inbox / "orders.jsonl", rows)
        # Evenly over the partitions, and in large batches.
        spread = "-X sticky.partitioning.linger.ms=0 -X linger.ms=3000 -X queue.buffering.max.messages=10000000"
        printed(site, *kcat(kafka), "-P", *spread.split(), "-l", str(source))
        site.job("[source]", kafka["keys"], TO_FOLDER)
        wanted = sorted(source.read_bytes().splitlines())

        def check(files: list[Path]) -> None:
            found = sorted(line for file in files for line in file.read_bytes().splitlines())
            assert found == wanted, "a message was lost or repeated"

        # By default librdkafka pauses for a second whenever it has fetched enough, and half of one at the end.
        quick = "-X fetch.wait.max.ms=100 -X queued.min.messages=10000000 -X queued.max.messages.kbytes=2000000"
        peer = ["sh", "-c", f"exec {' '.join(kcat(kafka))} -C -e {quick} >out/orders.jsonl"]
        work = f"Kafka to JSON Lines: {rows:,} messages, {megabytes(source)}"
        return race(plan, site, work, {"kcat": peer}, check, rows=rows)


def rabbitmq_out(plan: Plan) -> Result:
    rows = plan.rows(RABBITMQ_ROWS)
    with Site(plan.disk) as site, Server("rabbitmq") as rabbitmq:
        orders.write(site.inbox / "orders.jsonl", rows)
        site.job(FROM_FOLDER, "[[sink]]", rabbitmq["keys"])

        def check(_: list[Path]) -> None:
            assert int(printed(site, *pika(rabbitmq, "purge"))) == rows, "a message was lost or repeated"

        work = f"JSON Lines to RabbitMQ: {rows:,} persistent messages, confirmed"
        return race(plan, site, work, {"pika": pika(rabbitmq, "confirm")}, check)


def rabbitmq_in(plan: Plan) -> Result:
    rows = plan.rows(RABBITMQ_ROWS)
    with Site(plan.disk) as site, Server("rabbitmq") as rabbitmq:
        orders.write(site.inbox / "orders.jsonl", rows)
        site.job("[source]", rabbitmq["keys"], TO_FOLDER)

        def fill() -> None:
            start_afresh(site)
            printed(site, *pika(rabbitmq, "fill"))

        work = f"RabbitMQ to JSON Lines: {rows:,} persistent messages"
        peers = {"pika": pika(rabbitmq, "consume")}
        return race(plan, site, work, peers, lambda files: orders.check(files, rows), fill)


def kcat(kafka: Server) -> list[str]:
    return ["kcat", "-q", "-b", f"127.0.0.1:{kafka.port}", "-t", "orders"]


def pika(rabbitmq: Server, verb: str) -> list[str]:
    return [sys.executable, "-c", PIKA, rabbitmq["url"], verb]


def printed(site: Site, *command: str) -> str:
    return subprocess.run(command, cwd=site.dir, check=True, stdout=subprocess.PIPE, text=True).stdout
