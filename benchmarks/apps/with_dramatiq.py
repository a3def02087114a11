import time

import dramatiq
import periodiq
import probe
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from probe import OPTIONS

broker = RabbitmqBroker(url=probe.URL, confirm_delivery=OPTIONS.get("confirm", False))
broker.add_middleware(periodiq.PeriodiqMiddleware())
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name=probe.QUEUE)
def job(order):
    if OPTIONS.get("waits"):
        time.sleep(0.01)
    probe.handle(order)


if "period" in OPTIONS:  # periodiq knows no period under a minute

    @dramatiq.actor(queue_name=probe.QUEUE, periodic=periodiq.cron("* * * * *"))
    def tick():
        probe.perform("tick")


if __name__ == "__main__":
    probe.main(lambda orders: [job.send(order) for order in orders])
    broker.close()
