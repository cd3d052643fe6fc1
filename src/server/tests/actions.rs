use std::time::{Duration, SystemTime};

use base64::prelude::*;
use ring::hmac::{self, HMAC_SHA256, Key};
use serde_json::{Value, json};

use super::{ADMIN, CONSUME, Expected, Fixture, NAME, Needs, PUBLISH, user_with};
use crate::model::rights::Right;
use crate::server::sqs::ACTIONS;
use crate::server::users::digest_of;
use crate::{QueueConfig, Receipt};

/// The rights that an action needs, and a valid input for it. Add every new action here.
fn expectation(fixture: &Fixture, action: &str, receipt: Receipt) -> (Needs, Value) {
    let entry =
        json!({"Id": "a", "MessageBody": "{}", "ReceiptHandle": receipt, "VisibilityTimeout": 5});
    let arn = format!("arn:aws:sqs:us-east-1:0:{NAME}");
    let (needs, mut input) = match action {
        "ListQueues" => (Needs::Login, json!({})),
        "GetQueueUrl"
        | "GetQueueAttributes"
        | "ListQueueTags"
        | "ListDeadLetterSourceQueues"
        | "ListMessageMoveTasks" => (
            Needs::AnyRight,
            json!({"QueueName": NAME, "SourceArn": arn}),
        ),
        "SendMessage" => (PUBLISH, entry),
        "SendMessageBatch" => (PUBLISH, json!({"Entries": [entry]})),
        "ReceiveMessage" | "DeleteMessage" | "ChangeMessageVisibility" => (CONSUME, entry),
        "DeleteMessageBatch" | "ChangeMessageVisibilityBatch" => {
            (CONSUME, json!({"Entries": [entry]}))
        }
        "CreateQueue" => (ADMIN, json!({"QueueName": "new"})),
        "DeleteQueue" | "PurgeQueue" | "SetQueueAttributes" | "TagQueue" | "UntagQueue" => (
            ADMIN,
            json!({"Attributes": {"DelaySeconds": "1"}, "Tags": {"a": "b"}, "TagKeys": ["a"]}),
        ),
        "AddPermission" => (
            ADMIN,
            json!({"Label": "l", "AWSAccountIds": ["1"], "Actions": ["*"]}),
        ),
        "RemovePermission" => {
            let queue = fixture.broker.open_queue(NAME).unwrap();
            let mut config = queue.config();
            config.topic.labels.insert(
                "aws:sqs:Policy".into(),
                json!({"Statement": [{"Sid": "l"}]}).to_string(),
            );
            queue.configure(config).unwrap();
            (ADMIN, json!({"Label": "l"}))
        }
        "StartMessageMoveTask" | "CancelMessageMoveTask" => {
            fixture
                .broker
                .queue("source", QueueConfig::default().dead_letter(NAME))
                .unwrap();
            let handle = BASE64_STANDARD.encode(json!({"sourceArn": arn}).to_string());
            (CONSUME, json!({"SourceArn": arn, "TaskHandle": handle}))
        }
        _ => panic!("{action} is not covered; say here what it needs"),
    };
    input["QueueUrl"] = format!("/0/{NAME}").into();
    (needs, input)
}

/// A request as it is signed.
#[derive(Clone)]
struct Signed {
    credentials: Option<(String, String)>,
    at: SystemTime,
    service: &'static str,
    action: String,
    body: String,
}

impl Signed {
    fn new(credentials: Option<(String, String)>, action: &str, input: &Value) -> Self {
        Self {
            credentials,
            at: SystemTime::now(),
            service: "sqs",
            action: action.to_owned(),
            body: input.to_string(),
        }
    }

    /// Sends the action and body of `sent` with this request's signature. Returns the error code
    /// and the reply.
    fn send_as(&self, fixture: &Fixture, sent: &Self) -> (String, String) {
        let agent = ureq::Agent::from(
            ureq::Agent::config_builder()
                .proxy(None)
                .http_status_as_error(false)
                .build(),
        );
        let date = humantime::format_rfc3339_seconds(self.at)
            .to_string()
            .replace(['-', ':'], "");
        let mut request = agent
            .post(format!("http://{}/", fixture.sqs))
            .header("x-amz-date", &date);
        if let Some((name, secret)) = &self.credentials {
            let scope = format!("{}/eu-west-1/{}/aws4_request", &date[..8], self.service);
            let names = "host;x-amz-date;x-amz-target";
            let headers = format!(
                "host:{}\nx-amz-date:{date}\nx-amz-target:AmazonSQS.{}\n",
                fixture.sqs, self.action
            );
            let hash = |text: &str| hex::encode(digest_of(text.as_bytes()));
            let signed = format!(
                "AWS4-HMAC-SHA256\n{date}\n{scope}\n{}",
                hash(&format!(
                    "POST\n/\n\n{headers}\n{names}\n{}",
                    hash(&self.body)
                ))
            );
            let sign = |key: Vec<u8>, text: &str| {
                hmac::sign(&Key::new(HMAC_SHA256, &key), text.as_bytes())
                    .as_ref()
                    .to_vec()
            };
            let signature = hex::encode(
                scope
                    .split('/')
                    .chain([&*signed])
                    .fold(format!("AWS4{secret}").into(), sign),
            );
            let fields =
                format!("Credential={name}/{scope}, SignedHeaders={names}, Signature={signature}");
            request = request.header("authorization", format!("AWS4-HMAC-SHA256 {fields}"));
        }
        let mut reply = request
            .header("x-amz-target", format!("AmazonSQS.{}", sent.action))
            .send(&sent.body)
            .unwrap();
        let code = reply
            .headers()
            .get("x-amzn-query-error")
            .map_or("", |it| it.to_str().unwrap())
            .replace(";Sender", "");
        (code, reply.body_mut().read_to_string().unwrap())
    }
}

#[test]
fn every_action_serves_only_those_with_the_right() {
    let fixture = Fixture::new();
    for action in ACTIONS {
        let (needs, input) = expectation(&fixture, action, fixture.reset(action));
        for (credentials, expected) in needs.test_cases() {
            let signed = Signed::new(credentials.clone(), action, &input);
            let (code, reply) = signed.send_as(&fixture, &signed);
            let outcome = match &*code {
                "MissingAuthenticationToken" | "SignatureDoesNotMatch" => Expected::Unauthenticated,
                "AccessDenied" => Expected::Forbidden,
                "" => Expected::Served,
                "ResourceNotFoundException" if *action == "CancelMessageMoveTask" => {
                    Expected::Served
                }
                _ => panic!("{action} as {credentials:?}: {reply}"),
            };
            assert_eq!(outcome, expected, "{action} as {credentials:?}: {reply}");
            let is_stranger = credentials.is_some_and(|(name, _)| name == "stranger");
            assert!(
                !(is_stranger && outcome == Expected::Served && reply.contains(NAME)),
                "{reply}"
            );
        }
    }
}

#[test]
fn signature_holds_for_its_own_request_and_time_alone() {
    let fixture = Fixture::new();
    let name = user_with(&Right::ALL);
    let minutes = Duration::from_secs(60);
    let good = Signed::new(Some((name.clone(), name.clone())), "ListQueues", &json!({}));
    let code = |signed: Signed| signed.send_as(&fixture, &signed).0;
    assert_eq!(
        code(Signed {
            at: good.at - minutes * 14,
            ..good.clone()
        }),
        ""
    );
    assert_eq!(
        code(Signed {
            credentials: Some(("nobody".into(), name)),
            ..good.clone()
        }),
        "InvalidClientTokenId"
    );
    for refused in [
        code(Signed {
            at: good.at - minutes * 16,
            ..good.clone()
        }),
        code(Signed {
            at: good.at + minutes * 16,
            ..good.clone()
        }),
        code(Signed {
            service: "sns",
            ..good.clone()
        }),
        good.send_as(
            &fixture,
            &Signed {
                body: "{ }".into(),
                ..good.clone()
            },
        )
        .0,
        good.send_as(
            &fixture,
            &Signed {
                action: "DeleteQueue".into(),
                ..good.clone()
            },
        )
        .0,
    ] {
        assert_eq!(refused, "SignatureDoesNotMatch");
    }
}
