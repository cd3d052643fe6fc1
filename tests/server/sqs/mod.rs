//! The SQS front end, spoken by hand. `tests/interop/sqs` has the real SDKs.

mod errors;
mod fifo;
mod messages;
mod queues;

use serde_json::{Value, json};

use crate::support::{Client, Response, Server, eventually};

struct Sqs {
    server: Server,
    client: Client,
}

impl Sqs {
    fn start() -> Self {
        let mut server = Server::start_with(&["--sqs", "127.0.0.1:0"]);
        Self {
            client: Client::new(server.process.address("sqs+http")),
            server,
        }
    }

    fn crash_and_restart(&mut self) {
        self.server.crash_and_restart();
        self.client = Client::new(self.server.process.address("sqs+http"));
    }

    fn call(&self, action: &str, input: impl std::fmt::Display) -> Response {
        self.client
            .with("x-amz-target", format!("AmazonSQS.{action}"))
            .send("POST", "/", input)
    }

    /// An action on a queue.
    fn on(&self, queue: &str, action: &str, mut input: Value) -> Response {
        input["QueueUrl"] =
            format!("https://sqs.eu-west-1.amazonaws.com/123456789012/{queue}").into();
        self.call(action, input)
    }

    #[track_caller]
    fn create(&self, name: &str, attributes: Value) {
        self.call(
            "CreateQueue",
            json!({"QueueName": name, "Attributes": attributes}),
        )
        .ok();
    }

    /// Every message that is there now, with all its attributes.
    #[track_caller]
    fn receive(&self, queue: &str) -> Vec<Value> {
        let all = json!({"MaxNumberOfMessages": 10, "AttributeNames": ["All"], "MessageAttributeNames": ["All"]});
        self.on(queue, "ReceiveMessage", all).ok()["Messages"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    fn await_messages(&self, queue: &str) -> Vec<Value> {
        eventually("a message", || {
            Some(self.receive(queue)).filter(|messages| !messages.is_empty())
        })
    }

    fn hide(&self, queue: &str, message: &Value, secs: u64) -> Response {
        self.on(
            queue,
            "ChangeMessageVisibility",
            json!({"ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": secs}),
        )
    }

    fn delete(&self, queue: &str, message: &Value) -> Response {
        self.on(
            queue,
            "DeleteMessage",
            json!({"ReceiptHandle": message["ReceiptHandle"]}),
        )
    }
}

/// The code that applications compare, less its prefix.
fn code(response: &Response) -> &str {
    let header = response
        .headers
        .get("x-amzn-query-error")
        .map_or("", |it| it.to_str().unwrap());
    header
        .trim_start_matches("AWS.SimpleQueueService.")
        .trim_end_matches(";Sender")
}

fn arn(queue: &str) -> String {
    format!("arn:aws:sqs:us-east-1:000000000000:{queue}")
}

fn redrive(queue: &str, receives: u32) -> Value {
    json!({"RedrivePolicy": json!({"deadLetterTargetArn": arn(queue), "maxReceiveCount": receives}).to_string()})
}

fn bodies(messages: &[Value]) -> Vec<&str> {
    messages
        .iter()
        .map(|message| message["Body"].as_str().unwrap())
        .collect()
}
