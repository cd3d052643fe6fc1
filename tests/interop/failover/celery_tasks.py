"""The Celery application. Its task adds its number to a file."""

from celery import Celery
from nodes import HOSTS

app = Celery(broker=[f"amqp://{host}" for host in HOSTS], set_as_current=False)
app.conf.update(broker_transport_options={"confirm_publish": True}, task_acks_late=True, task_ignore_result=True)


@app.task(name="note")
def note(number):
    with open("celery.done", "a") as file:
        print(number, file=file)
