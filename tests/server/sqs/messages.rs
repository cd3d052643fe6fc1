use serde_json::{Value, json};
use tolva::{HeaderValue, Message};

use super::{Sqs, bodies, code, redrive};
use crate::support::each;

fn send_fifo(sqs: &Sqs, group: &str, id: &str) -> Value {
    sqs.on(
        "q.fifo",
        "SendMessage",
        json!({"MessageBody": id, "MessageGroupId": group, "MessageDeduplicationId": id}),
    )
    .ok()
}

#[test]
fn attributes_come_back_as_they_were_sent_and_are_headers_elsewhere() {
    let sqs = Sqs::start();
    sqs.create("q", json!({}));
    let attributes = json!({
        "bin": {"DataType": "Binary", "BinaryValue": "/wA="},
        "count": {"DataType": "Number", "StringValue": "-7"},
        "p.price": {"DataType": "Number.float", "StringValue": "1.50"},
        "text": {"DataType": "String", "StringValue": "é"},
    });
    let trace = json!({"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=1"}});
    let input = json!({"MessageBody": "abc", "MessageAttributes": attributes, "MessageSystemAttributes": trace, "MessageGroupId": "acme"});
    let sent = sqs.on("q", "SendMessage", input).ok();
    assert_eq!(sent["MD5OfMessageBody"], "900150983cd24fb0d6963f7d28e17f72");

    let id = sent["MessageId"].as_str().unwrap();
    let native = sqs.server.get(&format!("/v1/queues/q/messages/{id}")).ok();
    assert_eq!(
        json!([
            native["tenant"],
            native["headers"]["count"],
            native["headers"]["text"]
        ]),
        json!(["acme", -7, "é"])
    );
    let received = sqs.receive("q").remove(0);
    assert_eq!(
        (
            &received["MessageAttributes"],
            &received["MD5OfMessageAttributes"]
        ),
        (&attributes, &sent["MD5OfMessageAttributes"])
    );
    assert_eq!(
        json!([
            received["Attributes"]["AWSTraceHeader"],
            received["Attributes"]["MessageGroupId"]
        ]),
        json!(["Root=1", "acme"])
    );

    sqs.hide("q", &received, 0).ok();
    let some = sqs
        .on(
            "q",
            "ReceiveMessage",
            json!({"MessageAttributeNames": ["p.*", "text"], "AttributeNames": ["All"]}),
        )
        .ok();
    let again = &some["Messages"][0];
    let first_at = "ApproximateFirstReceiveTimestamp";
    assert!(
        again["MessageAttributes"]
            .as_object()
            .unwrap()
            .keys()
            .eq(["p.price", "text"])
    );
    assert_eq!(
        (
            &again["Attributes"]["ApproximateReceiveCount"],
            &again["Attributes"][first_at]
        ),
        (&json!("2"), &received["Attributes"][first_at])
    );
}

#[test]
fn native_body_that_is_no_sqs_text_is_marked_and_blocks_nothing() {
    let mut sqs = Sqs::start();
    let queue = sqs
        .server
        .native()
        .connect()
        .unwrap()
        .queue("a b.c", Default::default())
        .unwrap();
    let odd = Message::new("text")
        .header("flag", true)
        .header("twice", 1)
        .header("twice", HeaderValue::Null)
        .header("\0", 1);
    for message in [
        Message::new([0xff, 0]),
        Message::new("a\0"),
        Message::new(""),
        Message::null(),
        Message::from_body_ref("s3://x"),
        odd,
    ] {
        queue.producer().publish(message).unwrap();
    }
    let url = sqs.call("GetQueueUrl", json!({"QueueName": "a b.c"})).ok()["QueueUrl"]
        .as_str()
        .unwrap()
        .to_owned();
    let name = url.rsplit('/').next().unwrap();
    let messages = sqs.receive(name);
    assert_eq!(
        bodies(&messages),
        ["/wA=", "YQA=", "", "", "s3://x", "text"]
    );
    let value = |at: usize, name| messages[at]["MessageAttributes"][name]["StringValue"].as_str();
    assert!((0..6).filter_map(|at| value(at, "Tolva.BodyEncoding")).eq([
        "base64",
        "base64",
        "empty",
        "null",
        "reference"
    ]));
    assert_eq!(
        [value(5, "flag"), value(5, "twice")],
        [Some("true"), Some("[1,null]")]
    );
    messages
        .iter()
        .for_each(|message| drop(sqs.delete(name, message).ok()));
    assert_eq!(queue.stats().unwrap().lag, 0);
}

#[test]
fn batch_answers_for_each_entry() {
    let sqs = Sqs::start();
    sqs.create("q", json!({}));
    let entries = json!([{"Id": "a", "MessageBody": "1"}, {"Id": "b", "MessageBody": "\u{1}"}, {"Id": "c", "MessageBody": "3", "DelaySeconds": 900}]);
    let sent = sqs
        .on("q", "SendMessageBatch", json!({"Entries": entries}))
        .ok();
    assert_eq!(
        (each(&sent["Successful"], "Id"), &sent["Failed"][0]["Code"]),
        (
            vec![json!("a"), json!("c")],
            &json!("InvalidMessageContents")
        )
    );
    let received = sqs.receive("q");
    let entries = json!([{"Id": "bad", "ReceiptHandle": "x"}, {"Id": "good", "ReceiptHandle": received[0]["ReceiptHandle"]}]);
    let deleted = sqs
        .on("q", "DeleteMessageBatch", json!({"Entries": entries}))
        .ok();
    assert_eq!(
        (
            bodies(&received),
            &deleted["Successful"],
            &deleted["Failed"][0]["SenderFault"]
        ),
        (vec!["1"], &json!([{"Id": "good"}]), &json!(true))
    );
    assert_eq!(sqs.on("q", "ReceiveMessage", json!({})).ok(), json!({}));
}

#[test]
fn strings_with_escapes_mean_the_same_as_those_without() {
    let sqs = Sqs::start();
    sqs.create("q", json!({}));
    let batch = |second_id: &str| {
        let entries = format!(
            r#"{{"Id":"\u0061","MessageBody":"\u0061bc"}},{{"Id":"{second_id}","MessageBody":"\"\n"}}"#
        );
        sqs.call(
            "SendMessageBatch",
            format!(r#"{{"QueueUrl":"http:\/\/host\/0\/q","Entries":[{entries}]}}"#),
        )
    };
    assert_eq!(code(&batch("a")), "BatchEntryIdsNotDistinct");
    let first = batch("b").ok()["Successful"][0].take();
    assert_eq!(
        json!([first["Id"], first["MD5OfMessageBody"]]),
        json!(["a", "900150983cd24fb0d6963f7d28e17f72"])
    );
    assert_eq!(bodies(&sqs.receive("q")), ["abc", "\"\n"]);
}

#[test]
fn lapsed_handle_deletes_on_a_standard_queue_and_a_replaced_one_does_not() {
    let sqs = Sqs::start();
    sqs.create("q", json!({}));
    sqs.on("q", "SendMessage", json!({"MessageBody": "x"})).ok();
    let old = sqs.receive("q").remove(0);
    assert_eq!(code(&sqs.hide("q", &old, 43_201)), "InvalidParameterValue");
    sqs.hide("q", &old, 0).ok();
    let new = sqs.receive("q").remove(0);
    sqs.delete("q", &old).ok();
    sqs.hide("q", &new, 0).ok();
    (0..2).for_each(|_| drop(sqs.delete("q", &new).ok()));
    assert_eq!(
        (code(&sqs.hide("q", &new, 5)), sqs.receive("q").len()),
        ("InvalidParameterValue", 0)
    );
}

#[test]
fn fifo_group_is_held_while_any_of_it_is_in_flight_and_a_lapsed_handle_fails() {
    let sqs = Sqs::start();
    sqs.create("q.fifo", json!({"FifoQueue": "true"}));
    let numbers = [("a", "a1"), ("b", "b1"), ("a", "a2")]
        .map(|(group, id)| send_fifo(&sqs, group, id)["SequenceNumber"].to_string());
    let attempt = || {
        sqs.on(
            "q.fifo",
            "ReceiveMessage",
            json!({"MaxNumberOfMessages": 2, "ReceiveRequestAttemptId": "try"}),
        )
        .ok()
    };
    let first = attempt();
    let run = first["Messages"].as_array().unwrap();
    assert!(numbers.is_sorted() && bodies(run) == ["a1", "a2"] && attempt() == first);
    send_fifo(&sqs, "a", "a3");
    sqs.delete("q.fifo", &run[0]).ok();
    assert_eq!(bodies(&sqs.receive("q.fifo")), ["b1"]);
    sqs.hide("q.fifo", &run[1], 0).ok();
    assert_eq!(
        code(&sqs.delete("q.fifo", &run[1])),
        "InvalidParameterValue"
    );
    assert_eq!(bodies(&sqs.receive("q.fifo")), ["a2", "a3"]);
}

#[test]
fn fifo_duplicates_are_known_by_scope_through_a_kill_until_a_purge() {
    let mut sqs = Sqs::start();
    sqs.create(
        "q.fifo",
        json!({"FifoQueue": "true", "ContentBasedDeduplication": "true"}),
    );
    let first = send_fifo(&sqs, "a", "d");
    sqs.crash_and_restart();
    assert_eq!(send_fifo(&sqs, "b", "d"), first);
    sqs.on("q.fifo", "PurgeQueue", json!({})).ok();
    assert_eq!(
        code(&sqs.on("q.fifo", "PurgeQueue", json!({}))),
        "PurgeQueueInProgress"
    );
    assert_ne!(send_fifo(&sqs, "a", "d"), first);

    sqs.on(
        "q.fifo",
        "SetQueueAttributes",
        json!({"Attributes": {"DeduplicationScope": "messageGroup"}}),
    )
    .ok();
    for group in ["x", "x", "y"] {
        sqs.on(
            "q.fifo",
            "SendMessage",
            json!({"MessageBody": "abc", "MessageGroupId": group}),
        )
        .ok();
    }
    let ids = Vec::from_iter(
        sqs.receive("q.fifo")
            .iter()
            .map(|it| it["Attributes"]["MessageDeduplicationId"].clone()),
    );
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(ids, ["d", sha256, sha256]);
}

#[test]
fn message_received_with_no_visibility_timeout_is_there_for_the_very_next_receive() {
    let sqs = Sqs::start();
    sqs.create("jobs", json!({"VisibilityTimeout": "0"}));
    sqs.on("jobs", "SendMessage", json!({"MessageBody": "x"}))
        .ok();
    for count in 1..=50 {
        assert_eq!(
            sqs.receive("jobs")[0]["Attributes"]["ApproximateReceiveCount"],
            count.to_string()
        );
    }
}

#[test]
fn attempt_id_gives_a_counted_receive_once_its_message_has_come_back() {
    let sqs = Sqs::start();
    sqs.create("q.fifo", json!({"FifoQueue": "true"}));
    send_fifo(&sqs, "a", "a1");
    let attempt = |secs: u64| {
        let input = json!({"ReceiveRequestAttemptId": "try", "AttributeNames": ["All"], "VisibilityTimeout": secs});
        sqs.on("q.fifo", "ReceiveMessage", input).ok()["Messages"][0].take()
    };
    sqs.hide("q.fifo", &attempt(30), 0).ok();
    let counts =
        [0, 30, 30].map(|secs| attempt(secs)["Attributes"]["ApproximateReceiveCount"].take());
    assert_eq!(counts, ["2", "3", "3"]);
}

#[test]
fn fifo_dead_letter_has_its_message_id_as_its_deduplication_id() {
    let sqs = Sqs::start();
    ["dead.fifo", "q.fifo"]
        .iter()
        .for_each(|name| sqs.create(name, json!({"FifoQueue": "true"})));
    sqs.on(
        "q.fifo",
        "SetQueueAttributes",
        json!({"Attributes": redrive("dead.fifo", 1)}),
    )
    .ok();
    let sent = send_fifo(&sqs, "a", "d");
    let first = sqs.receive("q.fifo").remove(0);
    sqs.hide("q.fifo", &first, 0).ok();
    let letter = sqs.await_messages("dead.fifo").remove(0);
    let ids =
        [first, letter].map(|mut message| message["Attributes"]["MessageDeduplicationId"].take());
    assert_eq!(json!(ids), json!(["d", sent["MessageId"]]));
}

#[test]
fn delay_out_of_range_is_refused_in_the_words_of_aws() {
    let sqs = Sqs::start();
    sqs.create("q", json!({}));
    for secs in [-1, 901] {
        let refusal = sqs.on(
            "q",
            "SendMessage",
            json!({"MessageBody": "x", "DelaySeconds": secs}),
        );
        let reason = "Reason: DelaySeconds must be >= 0 and <= 900.";
        assert_eq!(
            refusal.json["message"],
            format!("Value {secs} for parameter DelaySeconds is invalid. {reason}")
        );
    }
}

#[test]
fn handle_of_an_earlier_receive_changes_the_visibility_of_the_latest() {
    let sqs = Sqs::start();
    sqs.create("q", json!({"VisibilityTimeout": "600"}));
    sqs.on("q", "SendMessage", json!({"MessageBody": "a"})).ok();
    let first = sqs.receive("q").remove(0);
    sqs.hide("q", &first, 0).ok();
    assert_eq!(bodies(&sqs.receive("q")), ["a"]);
    sqs.hide("q", &first, 0).ok();
    let latest = sqs.receive("q").remove(0);

    sqs.delete("q", &latest).ok();
    assert_eq!(code(&sqs.hide("q", &first, 0)), "InvalidParameterValue");
    let entry = json!({"Id": "a", "ReceiptHandle": first["ReceiptHandle"], "VisibilityTimeout": 0});
    let batch = json!({"Entries": [entry]});
    let reply = sqs.on("q", "ChangeMessageVisibilityBatch", batch).ok();
    assert_eq!(reply["Failed"][0]["Code"], "ReceiptHandleIsInvalid");
}

#[test]
fn message_that_has_used_its_last_receive_is_in_the_dead_letter_queue_at_once() {
    let sqs = Sqs::start();
    sqs.create("dead", json!({"VisibilityTimeout": "600"}));
    sqs.create("q", redrive("dead", 1));
    for round in 0..40 {
        let body = round.to_string();
        sqs.on("q", "SendMessage", json!({"MessageBody": body}))
            .ok();
        if round % 2 == 0 {
            sqs.hide("q", &sqs.receive("q")[0], 0).ok();
        } else {
            sqs.on("q", "ReceiveMessage", json!({"VisibilityTimeout": 0}))
                .ok();
        }
        assert_eq!(bodies(&sqs.receive("dead")), [body]);
    }
}

#[test]
fn attributes_may_take_nearly_all_of_a_message_and_have_names_in_any_script() {
    let sqs = Sqs::start();
    sqs.create("q", json!({}));
    let attributes = json!({"größe": {"DataType": "String", "StringValue": "x".repeat(1_000_000)}});
    let input = json!({"MessageBody": "a", "MessageAttributes": attributes});
    sqs.on("q", "SendMessage", input).ok();
    assert!(sqs.receive("q")[0]["MessageAttributes"] == attributes);
}
