use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{Sqs, code, redrive};
use crate::support::{RawConnection, assert_mentions};

#[test]
fn each_mistake_gets_the_code_that_aws_gives_and_changes_nothing() {
    let sqs = Sqs::start();
    sqs.create("q", json!({"MaximumMessageSize": "1024"}));
    sqs.create("q.fifo", json!({"FifoQueue": "True"}));
    let with = |name: &str, attribute: Value| json!({"MessageBody": "x", "MessageAttributes": {name: attribute}});
    let text = json!({"DataType": "String", "StringValue": "v"});
    let entries = |ids: &[&str], body: &str| json!({"Entries": Vec::from_iter(ids.iter().map(|id| json!({"Id": id, "MessageBody": body})))});
    let set = |name: &str, value: &str| json!({"Attributes": {name: value}});
    let fifo = json!({"MessageBody": "x", "MessageGroupId": "g", "MessageDeduplicationId": "d", "DelaySeconds": 1});
    for (queue, action, input, expected) in [
        (
            "none",
            "SendMessage",
            json!({"MessageBody": "x"}),
            "NonExistentQueue",
        ),
        ("q", "Publish", json!({}), "InvalidAction"),
        (
            "q",
            "SendMessage",
            json!({"MessageBody": ""}),
            "MissingParameter",
        ),
        (
            "q",
            "SendMessage",
            json!({"MessageBody": 5}),
            "SerializationException",
        ),
        (
            "q",
            "SendMessage",
            json!({"MessageBody": "\u{0}"}),
            "InvalidMessageContents",
        ),
        (
            "q",
            "SendMessage",
            json!({"MessageBody": "x".repeat(1025)}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "SendMessage",
            json!({"MessageBody": "x", "DelaySeconds": 901}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "SendMessage",
            json!({"MessageBody": "x", "MessageDeduplicationId": "d"}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "SendMessage",
            json!({"MessageBody": "x", "Spare": vec![0; 40_000]}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "SendMessage",
            with("aws.x", text.clone()),
            "InvalidParameterValue",
        ),
        (
            "q",
            "SendMessage",
            with("a..b", text),
            "InvalidParameterValue",
        ),
        (
            "q",
            "SendMessage",
            with("n", json!({"DataType": "Number", "StringValue": "NaN"})),
            "InvalidParameterValue",
        ),
        (
            "q",
            "SendMessage",
            with("n", json!({"DataType": "Binary", "StringValue": "x"})),
            "InvalidParameterValue",
        ),
        (
            "q.fifo",
            "SendMessage",
            json!({"MessageBody": "x"}),
            "MissingParameter",
        ),
        (
            "q.fifo",
            "SendMessage",
            json!({"MessageBody": "x", "MessageGroupId": "g"}),
            "InvalidParameterValue",
        ),
        ("q.fifo", "SendMessage", fifo, "InvalidParameterValue"),
        (
            "q",
            "SendMessageBatch",
            entries(&[], "x"),
            "EmptyBatchRequest",
        ),
        (
            "q",
            "SendMessageBatch",
            entries(&["a"; 11], "x"),
            "TooManyEntriesInBatchRequest",
        ),
        (
            "q",
            "SendMessageBatch",
            entries(&["a", "a"], "x"),
            "BatchEntryIdsNotDistinct",
        ),
        (
            "q",
            "SendMessageBatch",
            entries(&["a b"], "x"),
            "InvalidBatchEntryId",
        ),
        (
            "q",
            "SendMessageBatch",
            entries(&["a", "b"], &"x".repeat(600_000)),
            "BatchRequestTooLong",
        ),
        (
            "q",
            "ReceiveMessage",
            json!({"MaxNumberOfMessages": 11}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "ReceiveMessage",
            json!({"WaitTimeSeconds": -1}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "DeleteMessage",
            json!({"ReceiptHandle": "garbage"}),
            "ReceiptHandleIsInvalid",
        ),
        (
            "q",
            "GetQueueAttributes",
            json!({"AttributeNames": ["Colour"]}),
            "InvalidAttributeName",
        ),
        (
            "q",
            "SetQueueAttributes",
            set("ContentBasedDeduplication", "true"),
            "InvalidAttributeName",
        ),
        (
            "q",
            "SetQueueAttributes",
            set("VisibilityTimeout", "43201"),
            "InvalidAttributeValue",
        ),
        (
            "q",
            "SetQueueAttributes",
            json!({"Attributes": redrive("none", 1)}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "SetQueueAttributes",
            json!({"Attributes": redrive("q.fifo", 1)}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "CreateQueue",
            json!({"QueueName": "q", "Attributes": {"DelaySeconds": "1"}}),
            "QueueAlreadyExists",
        ),
        (
            "q",
            "CreateQueue",
            json!({"QueueName": "a.b"}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "CreateQueue",
            json!({"QueueName": "q.fifo"}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "CreateQueue",
            json!({"QueueName": "q", "Attributes": {"FifoQueue": "true"}}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "StartMessageMoveTask",
            json!({"SourceArn": super::arn("q")}),
            "InvalidParameterValue",
        ),
        (
            "q",
            "StartMessageMoveTask",
            json!({"SourceArn": super::arn("none")}),
            "ResourceNotFoundException",
        ),
    ] {
        assert_eq!(
            code(&sqs.on(queue, action, input.clone())),
            expected,
            "{action} {:.200}",
            input.to_string()
        );
    }
    assert_eq!(
        code(&sqs.call("SendMessage", "{\"QueueUrl\"")),
        "SerializationException"
    );
    assert!(sqs.receive("q").is_empty() && sqs.receive("q.fifo").is_empty());
}

#[test]
fn oversized_request_is_refused_before_it_is_read_and_a_foreign_page_is_refused() {
    let sqs = Sqs::start();
    let mut connection = RawConnection::open(&sqs.client);
    connection.write(
        "POST / HTTP/1.1\r\nx-amz-target: AmazonSQS.SendMessage\r\ncontent-length: 9000000\r\n\r\n",
    );
    assert_eq!(code(&connection.response()), "InvalidParameterValue");

    let list = sqs.client.with("x-amz-target", "AmazonSQS.ListQueues");
    assert_eq!(
        code(
            &list
                .with("origin", "https://evil.example")
                .send("POST", "/", "{}")
        ),
        "AccessDenied"
    );
    assert_eq!(
        code(&list.with("host", "evil.example").get("/")),
        "AccessDenied"
    );
    list.with("host", "sqs.us-east-1.amazonaws.com")
        .send("POST", "/", "{}")
        .ok();
}

#[test]
fn query_protocol_answers_in_xml() {
    let sqs = Sqs::start();
    let get = |target: &str| {
        let mut socket = TcpStream::connect(sqs.client.address()).unwrap();
        let mut reply = String::new();
        write!(
            socket,
            "GET {target} HTTP/1.1\r\nhost: localhost:1\r\nconnection: close\r\n\r\n"
        )
        .unwrap();
        socket.read_to_string(&mut reply).map(|_| reply).unwrap()
    };
    assert_mentions(
        &get("/?Action=CreateQueue&QueueName=q"),
        &["<QueueUrl>http://localhost:1/000000000000/q</QueueUrl>"],
    );
    assert_mentions(
        &get("/1/q?Action=SendMessage&MessageBody=%3Ca%26%0D"),
        &["<SendMessageResult>", "<RequestId>"],
    );
    let received = get("/1/q?Action=ReceiveMessage&AttributeName.1=ApproximateReceiveCount");
    assert_mentions(
        &received,
        &[
            "<Body>&lt;a&amp;&#xD;</Body>",
            "<Attribute><Name>ApproximateReceiveCount</Name><Value>1</Value>",
        ],
    );
    assert_mentions(
        &get("/1/none?Action=PurgeQueue"),
        &[
            " 400 ",
            "<Code>AWS.SimpleQueueService.NonExistentQueue</Code>",
            "<Type>Sender",
        ],
    );
    assert_mentions(
        &get("/1/q?Action=ReceiveMessage&WaitTimeSeconds=x"),
        &["<Code>InvalidParameterValue</Code>"],
    );
    assert_mentions(&get("/"), &["<Code>MissingAction</Code>"]);
}

#[test]
fn fifo_batch_entry_with_no_group_is_an_invalid_value() {
    let sqs = Sqs::start();
    sqs.create("q.fifo", json!({"FifoQueue": "true"}));
    let entries = json!([{"Id": "a", "MessageBody": "x", "MessageDeduplicationId": "d"}]);
    let refusal = sqs.on("q.fifo", "SendMessageBatch", json!({"Entries": entries}));
    assert_eq!(code(&refusal), "InvalidParameterValue");
}

#[test]
fn queue_has_one_kind_of_encryption() {
    let sqs = Sqs::start();
    sqs.create("q", json!({"KmsMasterKeyId": "k"}));
    let set = |attributes| sqs.on("q", "SetQueueAttributes", json!({"Attributes": attributes}));
    let names = json!({"AttributeNames": ["KmsMasterKeyId", "SqsManagedSseEnabled"]});
    let shown = || sqs.on("q", "GetQueueAttributes", names.clone()).ok()["Attributes"].take();
    let both = set(json!({"KmsMasterKeyId": "k", "SqsManagedSseEnabled": "true"}));
    assert_eq!(code(&both), "InvalidAttributeName");
    set(json!({"SqsManagedSseEnabled": "true"})).ok();
    assert_eq!(shown(), json!({"SqsManagedSseEnabled": "true"}));
    set(json!({"KmsMasterKeyId": "k"})).ok();
    assert_eq!(
        shown(),
        json!({"KmsMasterKeyId": "k", "SqsManagedSseEnabled": "false"})
    );
}
