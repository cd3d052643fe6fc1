"""Makes a sequence from a seed, playing it on RabbitMQ as it goes so that each step can build on the last.

A move is a generator of steps; the scene is up to date each time it resumes. The moves keep to these rules, so that
a step has one right outcome:

- A queue has one consumer at most. A channel has two only for steps that concern one queue. Otherwise deliveries race
  for consumers and for tags.
- A burst of publishes is not mandatory, and reaches no queue that has both a length limit and a consumer. Otherwise
  returns race confirms, and publishes race deliveries for room.
- A queue that dead-letters of its own accord, at a length or a delivery limit, sends to a graveyard that nothing else
  feeds, and a nack dead-letters from one queue only. Otherwise messages race for their places.
- A nack or a recover gives a queue in use the messages of one consumer only, or of gets only. RabbitMQ requeues each
  lot apart, and delivers and drops in between.
- No dead letter goes to a full drop-head queue. No count would show when it had come, so it would race the next step.
- A connection ends with at most one channel that consumes or holds messages, since its channels end in any order.
- A transaction holds one step, or steps that cannot affect each other.
- No time to live runs out.
- A quorum queue overflows by drop-head only: with reject-publish, RabbitMQ's overshoots by an unspecified amount.

They also stay clear of the differences that are intended. In Tolva:

- Any virtual host exists, since it is only a namespace. The steps use "/".
- Unknown `x-` arguments and an `x-max-length` of 0 are refused, since an argument that would
  change behaviour is never ignored.
- `x-max-length-bytes` counts properties too, since it bounds what is stored.
- An argument or a flag that RabbitMQ allows on some queue types only may be accepted on the others, since there is
  one kind of queue. Quorum queues here get no exclusive, auto-delete, if-unused or if-empty flag.
- Transient queues that are not exclusive, and global qos, are allowed, since older clients use them.
- A quorum queue has no default delivery limit, since nothing is dropped unless asked. Each here states its limit.
- A binding's arguments are part of its identity on headers exchanges only, since they mean nothing on the others.
  Even there it is what they ask for that counts, and not how it is spelled. Each here states its `x-match`.
- A dead letter is routed by its first routing key alone, since CC and BCC act once, at publishing. A sequence that
  uses them names a key for every dead-letter exchange.
- A quorum queue serves priorities strictly, since there is one kind of queue; RabbitMQ's has two classes, which take
  turns. A message that may come to one has priority 0 or none.
- A quorum queue's count of consumers leaves out a channel that merely holds a message, from a get or a cancelled
  consumer, since nothing more is sent to it. That one count is not compared while such a message is held.
- A quorum queue puts a requeued message back in its first place, since order outlasts a failure; RabbitMQ's serves
  them in the order of their return, and a closing channel returns them a consumer at a time. They are requeued only
  where that is the same, and a sequence ends short of a mistake that would close a channel and return them otherwise.
- `drop-head` drops the oldest message, since the one with the highest priority is the last that should be lost. A
  message that may come to a priority queue that drops has priority 0 or none.
- A requeue that overfills a drop-head queue serves a consumer that was waiting, and then drops, since there is one kind
  of queue. RabbitMQ's classic queue always drops first, and its quorum queue never. It is done only where they agree.
- A BCC key that is also the routing key or a CC key does not reorder the `routing-keys` of `x-death`, and one that is
  a dead-letter key does not empty them at the next death, since both are side effects of RabbitMQ's list subtraction.
  A message that may be dead-lettered has no such key.
- A dead letter whose target is full, with reject-publish or reject-publish-dlx, waits, since it should not be lost.
  A message is acked instead of rejected if its dead letter might not fit.
- Any unbind on another connection's exclusive queue is 405, since the queue is locked whatever its bindings. Only the
  owner unbinds what is not bound.
- A new prefetch count from py-amqp reaches running consumers, since Celery relies on that. This client is another,
  so here it must reach only later ones, as in RabbitMQ.
"""

import endings
import topology
import traffic
from dice import Dice

OPENING = (
    [topology.declare_exchange] * 2
    + [topology.declare_queue] * 3
    + [topology.bind_queue] * 4
    + [traffic.select_confirms]
)
WEIGHTS = {
    topology.declare_queue: 5,
    topology.declare_queue_wrongly: 1,
    topology.declare_exchange: 3,
    topology.declare_passively: 2,
    topology.bind_queue: 7,
    topology.bind_exchange: 2,
    topology.unbind: 2,
    topology.delete_queue: 1.5,
    topology.delete_exchange: 1,
    topology.purge: 1,
    traffic.publish: 22,
    traffic.publish_burst: 3,
    traffic.get: 10,
    traffic.consume: 6,
    traffic.consume_twice: 2,
    traffic.change_prefetch: 2,
    traffic.cancel: 2,
    traffic.settle: 22,
    traffic.recover: 2,
    traffic.select_confirms: 4,
    traffic.transact: 3,
    endings.close_channel: 2,
    endings.end_connection: 1.5,
}


def record(seed, length, play):
    """About `length` steps, each with its outcome."""
    dice, script = Dice(seed), []

    def make(move):
        for step in move(dice):
            outcome = play(step)
            dice.scene.learn(step, outcome)
            if dice.scene.has_returned_otherwise:
                return
            step.uncounted = dice.scene.merely_held()
            script.append((step, step.compared(outcome)))

    weights = [weight * dice.choice([0.3, 1, 1, 2]) for weight in WEIGHTS.values()]
    for move in OPENING:
        make(move)
    while len(script) < length:
        make(dice.choices(list(WEIGHTS), weights)[0])
        if dice.scene.has_returned_otherwise:
            return script
    make(traffic.drain)
    return script
