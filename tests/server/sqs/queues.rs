use serde_json::{Value, json};

use super::{Sqs, arn, bodies, code, redrive};
use crate::support::eventually;

fn names(urls: &Value) -> Vec<&str> {
    urls.as_array()
        .unwrap()
        .iter()
        .map(|url| url.as_str().unwrap().rsplit('/').next().unwrap())
        .collect()
}

fn await_task(sqs: &Sqs, status: &str) -> Value {
    let newest = || {
        sqs.call("ListMessageMoveTasks", json!({"SourceArn": arn("dead")}))
            .ok()["Results"][0]
            .take()
    };
    eventually(status, || {
        Some(newest()).filter(|task| task["Status"] == status)
    })
}

/// Has `count` messages of each queue fail into `dead`.
fn with_dead_letters(queues: &[&str], count: usize) -> Sqs {
    let sqs = Sqs::start();
    sqs.create("dead", json!({}));
    for queue in queues {
        sqs.create(queue, redrive("dead", 1));
        (0..count).for_each(|_| {
            drop(
                sqs.on(queue, "SendMessage", json!({"MessageBody": queue}))
                    .ok(),
            )
        });
        sqs.receive(queue)
            .iter()
            .for_each(|message| drop(sqs.hide(queue, message, 0).ok()));
    }
    let depth = || sqs.server.get("/v1/queues/dead").ok()["stats"]["visible"].as_u64();
    eventually("the dead letters", || {
        (depth() == Some((queues.len() * count) as u64)).then_some(())
    });
    sqs
}

#[test]
fn queue_has_sqs_defaults_and_keeps_its_attributes_and_tags_through_a_kill() {
    let mut sqs = Sqs::start();
    let input = json!({"QueueName": "q", "Attributes": {"DelaySeconds": "5", "KmsMasterKeyId": "k"}, "tags": {"team": "a", "old": ""}});
    assert_eq!(
        sqs.call("CreateQueue", &input).ok(),
        sqs.call("CreateQueue", &input).ok()
    );
    sqs.on(
        "q",
        "UntagQueue",
        json!({"TagKeys": ["old", "aws:sqs:DelaySeconds"]}),
    )
    .ok();
    sqs.on(
        "q",
        "AddPermission",
        json!({"Label": "l", "AWSAccountIds": ["1"], "Actions": ["SendMessage"]}),
    )
    .ok();
    sqs.crash_and_restart();

    let all = &sqs
        .on(
            "q",
            "GetQueueAttributes",
            json!({"AttributeNames": ["All"]}),
        )
        .ok()["Attributes"];
    let picked = [
        "DelaySeconds",
        "KmsMasterKeyId",
        "VisibilityTimeout",
        "MessageRetentionPeriod",
        "QueueArn",
        "RedrivePolicy",
    ];
    assert_eq!(
        json!(picked.map(|name| &all[name])),
        json!(["5", "k", "30", "345600", arn("q"), null])
    );
    assert!(all["Policy"].as_str().unwrap().contains("SQS:SendMessage"));
    assert_eq!(
        sqs.on("q", "ListQueueTags", json!({})).ok(),
        json!({"Tags": {"team": "a"}})
    );
    let native = sqs.server.get("/v1/queues/q").ok();
    assert_eq!(
        json!([
            native["maxAttempts"],
            native["deadLetter"],
            native["backoff"]
        ]),
        json!([null, null, {"stepsMs": [0]}])
    );

    sqs.on("q", "DeleteQueue", json!({})).ok();
    assert_eq!(
        code(&sqs.call("CreateQueue", &input)),
        "QueueDeletedRecently"
    );
}

#[test]
fn lists_page_by_prefix_and_leave_out_topics() {
    let sqs = Sqs::start();
    assert_eq!(sqs.call("ListQueues", "{}").ok(), json!({}));
    ["a", "b", "b1", "b2", "c"]
        .iter()
        .for_each(|name| sqs.create(name, json!({})));
    sqs.server.create("/v1/topics/b0", json!({}));
    let first = sqs
        .call(
            "ListQueues",
            json!({"QueueNamePrefix": "b", "MaxResults": 2}),
        )
        .ok();
    let rest = sqs
        .call(
            "ListQueues",
            json!({"QueueNamePrefix": "b", "MaxResults": 2, "NextToken": first["NextToken"]}),
        )
        .ok();
    assert_eq!(
        (
            names(&first["QueueUrls"]),
            names(&rest["QueueUrls"]),
            &rest["NextToken"]
        ),
        (vec!["b", "b1"], vec!["b2"], &Value::Null)
    );
    assert_eq!(
        code(&sqs.call("GetQueueUrl", json!({"QueueName": "b0"}))),
        "NonExistentQueue"
    );
}

#[test]
fn move_task_sends_each_dead_letter_home() {
    let sqs = with_dead_letters(&["one", "two"], 2);
    assert_eq!(
        names(&sqs.on("dead", "ListDeadLetterSourceQueues", json!({})).ok()["queueUrls"]),
        ["one", "two"]
    );
    let letter = sqs
        .on("dead", "ReceiveMessage", json!({"AttributeNames": ["All"]}))
        .ok()["Messages"][0]
        .take();
    let source = &letter["Attributes"]["DeadLetterQueueSourceArn"];
    let receives = &letter["Attributes"]["ApproximateReceiveCount"];
    assert_eq!(
        (source.as_str(), receives),
        (letter["Body"].as_str().map(arn).as_deref(), &json!("2"))
    );
    sqs.hide("dead", &letter, 0).ok();
    // Its letters still know their way.
    sqs.on(
        "two",
        "SetQueueAttributes",
        json!({"Attributes": {"RedrivePolicy": ""}}),
    )
    .ok();

    sqs.call("StartMessageMoveTask", json!({"SourceArn": arn("dead")}))
        .ok();
    assert_eq!(
        await_task(&sqs, "COMPLETED")["ApproximateNumberOfMessagesMoved"],
        4
    );
    ["one", "two"]
        .iter()
        .for_each(|queue| assert_eq!(bodies(&sqs.await_messages(queue)), [*queue; 2]));
    sqs.on("dead", "SendMessage", json!({"MessageBody": "stray"}))
        .ok();
    sqs.call("StartMessageMoveTask", json!({"SourceArn": arn("dead")}))
        .ok();
    assert_eq!(
        await_task(&sqs, "FAILED")["FailureReason"],
        "CouldNotDetermineMessageSource"
    );
}

#[test]
fn move_task_to_another_queue_can_be_cancelled_and_started_again_with_nothing_lost() {
    let sqs = with_dead_letters(&["one", "two", "three"], 10);
    sqs.create("elsewhere", json!({}));
    let mut input = json!({"SourceArn": arn("dead"), "DestinationArn": arn("elsewhere"), "MaxNumberOfMessagesPerSecond": 1});
    let slow = sqs.call("StartMessageMoveTask", &input).ok();
    assert_eq!(
        code(&sqs.call("StartMessageMoveTask", &input)),
        "InvalidParameterValue"
    );
    sqs.call("CancelMessageMoveTask", slow).ok();
    let moved = await_task(&sqs, "CANCELLED")["ApproximateNumberOfMessagesMoved"]
        .as_u64()
        .unwrap();

    input["MaxNumberOfMessagesPerSecond"].take();
    sqs.call("StartMessageMoveTask", &input).ok();
    assert_eq!(
        await_task(&sqs, "COMPLETED")["ApproximateNumberOfMessagesMoved"],
        30 - moved
    );
    assert_eq!(
        ["dead", "elsewhere"].map(|queue| {
            sqs.server.get(&format!("/v1/queues/{queue}")).ok()["stats"]["lag"].take()
        }),
        [0, 30]
    );
}

#[test]
fn move_back_keeps_to_its_rate_and_can_be_cancelled_with_nothing_lost() {
    let sqs = with_dead_letters(&["one", "two", "three"], 10);
    let input = json!({"SourceArn": arn("dead"), "MaxNumberOfMessagesPerSecond": 1});
    let slow = sqs.call("StartMessageMoveTask", input).ok();
    let moved = |status| {
        await_task(&sqs, status)["ApproximateNumberOfMessagesMoved"]
            .as_u64()
            .unwrap()
    };
    eventually("progress", || (moved("RUNNING") > 0).then_some(()));
    sqs.call("CancelMessageMoveTask", slow).ok();
    let before_cancel = moved("CANCELLED");
    assert!((1..30).contains(&before_cancel), "{before_cancel}");

    sqs.call("StartMessageMoveTask", json!({"SourceArn": arn("dead")}))
        .ok();
    assert_eq!(moved("COMPLETED"), 30 - before_cancel);
    let lag = |queue| sqs.server.get(&format!("/v1/queues/{queue}")).ok()["stats"]["lag"].take();
    assert_eq!(["dead", "one", "two", "three"].map(lag), [0, 10, 10, 10]);
}

#[test]
fn empty_name_is_invalid_and_not_missing() {
    assert_eq!(
        super::code(&Sqs::start().call("CreateQueue", json!({"QueueName": ""}))),
        "InvalidParameterValue"
    );
}

#[test]
fn letters_with_no_home_fail_a_move_task_but_do_not_hold_up_the_rest() {
    let sqs = with_dead_letters(&["gone", "one"], 2);
    sqs.on("gone", "DeleteQueue", json!({})).ok();
    sqs.on("dead", "SendMessage", json!({"MessageBody": "stray"}))
        .ok();
    sqs.call("StartMessageMoveTask", json!({"SourceArn": arn("dead")}))
        .ok();
    assert_eq!(
        await_task(&sqs, "FAILED")["ApproximateNumberOfMessagesMoved"],
        2
    );
    assert_eq!(bodies(&sqs.await_messages("one")), ["one"; 2]);
}

#[test]
fn move_task_fails_when_its_messages_wait_behind_one_in_flight() {
    let sqs = with_dead_letters(&["one"], 1);
    sqs.create("elsewhere", json!({}));
    let keyed = json!({"body": "x", "orderingKey": "k"});
    sqs.server
        .send(
            "POST",
            "/v1/queues/dead/messages",
            json!({"messages": [keyed, keyed]}),
        )
        .ok();
    assert_eq!(sqs.receive("dead").len(), 2);
    sqs.call(
        "StartMessageMoveTask",
        json!({"SourceArn": arn("dead"), "DestinationArn": arn("elsewhere")}),
    )
    .ok();
    assert!(
        await_task(&sqs, "FAILED")["FailureReason"]
            .as_str()
            .unwrap()
            .contains("are blocked")
    );
}

#[test]
fn tag_past_the_fiftieth_is_refused_in_the_words_of_aws() {
    let sqs = Sqs::start();
    let tags = |count: u32| Value::from_iter((0..count).map(|number| (number.to_string(), "")));
    let at_creation = sqs.call("CreateQueue", json!({"QueueName": "q", "tags": tags(51)}));
    sqs.call("CreateQueue", json!({"QueueName": "q", "tags": tags(50)}))
        .ok();
    for refusal in [
        at_creation,
        sqs.on("q", "TagQueue", json!({"Tags": {"more": ""}})),
    ] {
        assert_eq!(code(&refusal), "InvalidParameterValue");
        assert_eq!(refusal.json["message"], "Too many tags added for queue q.");
    }
    assert_eq!(
        sqs.on("q", "ListQueueTags", json!({})).ok()["Tags"],
        tags(50)
    );
}

#[test]
fn letters_go_home_though_their_source_now_names_a_dead_letter_queue_that_cannot_be_opened() {
    let sqs = with_dead_letters(&["one"], 2);
    sqs.create("other", json!({}));
    sqs.on(
        "one",
        "SetQueueAttributes",
        json!({"Attributes": redrive("other", 1)}),
    )
    .ok();
    sqs.on("other", "DeleteQueue", json!({})).ok();
    sqs.server.create("/v1/topics/other", json!({}));
    sqs.call("StartMessageMoveTask", json!({"SourceArn": arn("dead")}))
        .ok();
    assert_eq!(
        await_task(&sqs, "COMPLETED")["ApproximateNumberOfMessagesMoved"],
        2
    );
}

#[test]
fn tags_and_labels_leave_what_front_ends_keep_alone() {
    let sqs = Sqs::start();
    sqs.create("q", json!({"DelaySeconds": "5"}));
    sqs.server
        .send(
            "PUT",
            "/v1/queues/q",
            json!({"labels": {"team": "a", "amqp:x": "1"}}),
        )
        .ok();
    let delay = sqs
        .on(
            "q",
            "GetQueueAttributes",
            json!({"AttributeNames": ["DelaySeconds"]}),
        )
        .ok();
    assert_eq!(delay["Attributes"]["DelaySeconds"], "5");
    assert_eq!(
        sqs.on("q", "ListQueueTags", json!({})).ok(),
        json!({"Tags": {"team": "a"}})
    );
    assert_eq!(
        code(&sqs.on("q", "TagQueue", json!({"Tags": {"amqp:x": "2"}}))),
        "InvalidParameterValue"
    );
}

#[test]
fn queue_that_keeps_messages_for_ever_reports_no_retention_period() {
    let sqs = Sqs::start();
    sqs.server.create("/v1/queues/q", json!({}));
    let attributes = || {
        sqs.on(
            "q",
            "GetQueueAttributes",
            json!({"AttributeNames": ["All"]}),
        )
        .ok()["Attributes"]
            .take()
    };
    assert_eq!(attributes().get("MessageRetentionPeriod"), None);
    sqs.on(
        "q",
        "SetQueueAttributes",
        json!({"Attributes": {"MessageRetentionPeriod": "60"}}),
    )
    .ok();
    assert_eq!(attributes()["MessageRetentionPeriod"], "60");
}

#[test]
fn move_back_keeps_the_order_of_a_group_whose_first_letter_is_in_flight() {
    let sqs = Sqs::start();
    let source = sqs
        .server
        .create("/v1/queues/q.fifo", json!({"deadLetter": "dead"}));
    for body in ["a1", "b1", "a2", "b2", "a3"] {
        source
            .post(
                "/messages",
                json!({"body": body, "orderingKey": &body[..1]}),
            )
            .ok();
        source.settle("/nack", &source.lease_all(), json!({"permanent": true}));
    }
    source.await_stat("moving", 0);
    let in_flight = sqs.on("dead", "ReceiveMessage", json!({})).ok()["Messages"][0].take();
    assert_eq!(in_flight["Body"], "a1");
    let returned = || crate::support::each(&source.get("/messages").ok()["messages"], "body");

    sqs.call("StartMessageMoveTask", json!({"SourceArn": arn("dead")}))
        .ok();
    assert!(
        await_task(&sqs, "FAILED")["FailureReason"]
            .as_str()
            .unwrap()
            .contains("are blocked")
    );
    assert_eq!(returned(), ["b1", "b2"]);

    sqs.hide("dead", &in_flight, 0).ok();
    sqs.call("StartMessageMoveTask", json!({"SourceArn": arn("dead")}))
        .ok();
    assert_eq!(
        await_task(&sqs, "COMPLETED")["ApproximateNumberOfMessagesMoved"],
        3
    );
    assert_eq!(returned(), ["b1", "b2", "a1", "a2", "a3"]);
}

#[test]
fn move_back_does_not_report_success_for_letters_of_a_queue_that_was_created_again() {
    let sqs = with_dead_letters(&["one"], 2);
    sqs.server.send("DELETE", "/v1/queues/one", "").ok();
    sqs.create("one", redrive("dead", 1));
    sqs.call("StartMessageMoveTask", json!({"SourceArn": arn("dead")}))
        .ok();
    assert_eq!(
        await_task(&sqs, "FAILED")["FailureReason"],
        "CouldNotDetermineMessageSource"
    );
}
