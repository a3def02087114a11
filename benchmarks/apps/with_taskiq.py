import asyncio

import probe
from probe import OPTIONS
from taskiq import TaskiqScheduler
from taskiq.schedule_sources import LabelScheduleSource
from taskiq_aio_pika import AioPikaBroker
from taskiq_aio_pika.queue import Queue, QueueType

broker = AioPikaBroker(
    probe.URL,
    qos=OPTIONS.get("prefetch", 10),
    task_queues=[Queue(name=probe.QUEUE, type=QueueType(OPTIONS.get("type", "quorum")))],
    dead_letter_queue=Queue(name=f"{probe.QUEUE}.XQ"),
)
scheduler = TaskiqScheduler(broker, [LabelScheduleSource(broker)])


@broker.task("job", schedule=[{"interval": OPTIONS["period"], "args": ["tick"]}] if "period" in OPTIONS else [])
async def job(order):
    if OPTIONS.get("waits"):
        await asyncio.sleep(0.01)
    if isinstance(order, str):
        await asyncio.to_thread(probe.handle, order)
    else:
        probe.handle(order)


async def send_all(orders):
    for order in orders:
        await job.kiq(order)


if __name__ == "__main__":
    with asyncio.Runner() as runner:
        runner.run(broker.startup())
        probe.main(lambda orders: runner.run(send_all(orders)))
        runner.run(broker.shutdown())
