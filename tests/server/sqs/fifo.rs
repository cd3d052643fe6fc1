//! What a FIFO queue hands out after a message has come back.

use super::*;

const QUEUE: &str = "jobs.fifo";

/// Each body starts with its group.
fn queue_of(bodies: &[&str]) -> Sqs {
    let sqs = Sqs::start();
    sqs.create(
        QUEUE,
        json!({"FifoQueue": "true", "ContentBasedDeduplication": "true"}),
    );
    for body in bodies {
        sqs.on(
            QUEUE,
            "SendMessage",
            json!({"MessageBody": body, "MessageGroupId": body[..1]}),
        )
        .ok();
    }
    sqs
}

fn receive(sqs: &Sqs, most: u32, visibility_secs: u32) -> Vec<Value> {
    let input = json!({"MaxNumberOfMessages": most, "VisibilityTimeout": visibility_secs, "WaitTimeSeconds": 20});
    sqs.on(QUEUE, "ReceiveMessage", input).ok()["Messages"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn extended_message_stays_in_flight_when_the_one_before_it_comes_back() {
    for (is_extended_too, is_given_back) in [(false, false), (false, true), (true, true)] {
        let sqs = queue_of(&["a1", "a2", "a3"]);
        let first = receive(&sqs, 3, 2);
        sqs.hide(QUEUE, &first[1], 600).ok();
        if is_extended_too {
            sqs.hide(QUEUE, &first[0], 1200).ok();
        }
        if is_given_back {
            sqs.hide(QUEUE, &first[0], 0).ok();
        }
        let again = receive(&sqs, 10, 600);
        assert_eq!(bodies(&again), ["a1"]);
        sqs.delete(QUEUE, &again[0]).ok();
        assert_eq!(bodies(&sqs.receive(QUEUE)), [""; 0]);
        sqs.delete(QUEUE, &first[1]).ok();
        assert_eq!(bodies(&sqs.await_messages(QUEUE)), ["a3"]);
    }
}

#[test]
fn group_that_is_given_back_waits_behind_those_not_yet_served() {
    let sqs = queue_of(&["a1", "a2", "b1", "b2", "c1"]);
    let mut served = Vec::new();
    for _ in 0..6 {
        let message = receive(&sqs, 1, 600).remove(0);
        sqs.hide(QUEUE, &message, 0).ok();
        served.push(message);
    }
    assert_eq!(bodies(&served), ["a1", "b1", "c1", "a1", "b1", "c1"]);

    // It does not wait for what is sent later.
    sqs.on(
        QUEUE,
        "SendMessage",
        json!({"MessageBody": "d1", "MessageGroupId": "d"}),
    )
    .ok();
    assert_eq!(bodies(&receive(&sqs, 1, 600)), ["a1"]);
}
