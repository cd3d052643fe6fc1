//! The real server over HTTP: its own API with access control on, and SQS.

use std::cell::Cell;
use std::io::Write;

use serde::Deserialize;
use serde_json::json;
use tolva::client::Client;
use tolva::{QueueConfig, Result};

use crate::measure::scratch_dir;
use crate::network::Server;
use crate::requests::{Script, drive, post};

const CONNECTIONS: usize = 256;
const SQS_BATCH: u64 = 10;
const FIFO_GROUPS: u64 = 1000;

fn body() -> String {
    "x".repeat(100)
}

pub fn http() -> Result<()> {
    let directory = scratch_dir();
    let users = directory.path().join("users.toml");
    std::fs::write(
        &users,
        "[[user]]\nname = 'app'\nsecret = 'bench'\npublish = ['q*']\nadmin = ['q*']",
    )
    .expect("it is new");
    let server = Server::start(&format!("--users {}", users.display()));
    let client = Client::builder(&server.address)
        .credentials("app", "bench")
        .connect()?;
    let one = json!({"body": body()});
    for (name, batch, connections, request) in [
        ("q1", 1, CONNECTIONS, one.clone()),
        ("q100", 100, 32, json!({"messages": vec![one; 100]})),
    ] {
        let queue = client.queue(name, QueueConfig::default())?;
        let path = format!("/v1/queues/{name}/messages");
        let request = request.to_string();
        let confirmed = Cell::new(0);
        let script = |reply: &[u8], out: &mut Vec<u8>| {
            post(
                out,
                &path,
                "authorization: Basic YXBwOmJlbmNo\r\n",
                request.as_bytes(),
            );
            confirmed.update(|count| count + if reply.is_empty() { 0 } else { batch });
            batch
        };
        let rate = drive(
            &server.http,
            (0..connections)
                .map(|_| Box::new(script) as Script)
                .collect(),
        );
        assert!(
            queue.stats()?.lag >= confirmed.get(),
            "a confirmed message is missing"
        );
        println!("  {batch} a request, on {connections} connections: {rate} msg/s");
        queue.delete()?;
    }
    Ok(())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reply<'a> {
    #[serde(borrow)]
    messages: Vec<Received<'a>>,
    successful: Vec<serde::de::IgnoredAny>,
    failed: Vec<serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Received<'a> {
    receipt_handle: &'a str,
    body: &'a str,
}

#[derive(Clone, Copy)]
enum Step {
    Send,
    Receive,
    Delete,
}

pub fn sqs() -> Result<()> {
    let server = Server::start("--sqs 127.0.0.1:0");
    let client = Client::connect(&server.address)?;
    for name in ["standard", "groups.fifo"] {
        let queue = client.queue(name, QueueConfig::default())?;
        let sent = Cell::new(0);
        let deleted = Cell::new(0);
        let rate = drive(
            &server.sqs,
            (0..CONNECTIONS)
                .map(|_| round_trips(name, &sent, &deleted))
                .collect(),
        );
        assert!(
            queue.stats()?.acked >= deleted.get(),
            "a deleted message is still there"
        );
        println!("  {name}, on {CONNECTIONS} connections: {rate} msg/s sent, received and deleted");
    }
    Ok(())
}

/// Sends ten, receives up to ten and deletes them, over and over. A message counts once its delete
/// is answered.
fn round_trips<'a>(queue: &'a str, sent: &'a Cell<u64>, deleted: &'a Cell<u64>) -> Script<'a> {
    let mut last = Step::Delete;
    let mut json = Vec::new();
    let body = body();
    let is_fifo = queue.ends_with(".fifo");
    Box::new(move |reply, out| {
        let reply: Reply = if reply.is_empty() {
            Reply::default()
        } else {
            serde_json::from_slice(reply).expect("it is JSON")
        };
        assert!(
            reply.failed.is_empty() && reply.messages.iter().all(|it| it.body == body),
            "{:?}",
            reply.failed
        );
        let finished = if let Step::Delete = last {
            reply.successful.len() as u64
        } else {
            0
        };
        deleted.update(|count| count + finished);
        last = match last {
            Step::Receive if !reply.messages.is_empty() => Step::Delete,
            // A connection sends only while the queue is short, so that no backlog builds up.
            Step::Receive | Step::Delete
                if sent.get() < deleted.get() + 2 * SQS_BATCH * CONNECTIONS as u64 =>
            {
                Step::Send
            }
            _ => Step::Receive,
        };
        json.clear();
        write!(
            json,
            r#"{{"QueueUrl":"http://localhost/000000000000/{queue}","#
        )
        .ok();
        let entries = |json: &mut Vec<u8>, count: usize, entry: &dyn Fn(&mut Vec<u8>, usize)| {
            json.extend(br#""Entries":["#);
            for id in 0..count {
                write!(json, r#"{}{{"Id":"{id}","#, if id == 0 { "" } else { "," }).ok();
                entry(json, id);
                json.push(b'}');
            }
            json.extend(b"]}");
        };
        let target = match last {
            Step::Send => {
                entries(&mut json, SQS_BATCH as usize, &|json, _| {
                    let number = sent.replace(sent.get() + 1);
                    if is_fifo {
                        write!(
                            json,
                            r#""MessageGroupId":"{}","MessageDeduplicationId":"{number}","#,
                            number % FIFO_GROUPS
                        )
                        .ok();
                    }
                    write!(json, r#""MessageBody":"{body}""#).ok();
                });
                "x-amz-target: AmazonSQS.SendMessageBatch\r\n"
            }
            Step::Receive => {
                json.extend(br#""MaxNumberOfMessages":10,"WaitTimeSeconds":1}"#);
                "x-amz-target: AmazonSQS.ReceiveMessage\r\n"
            }
            Step::Delete => {
                let handle = |json: &mut Vec<u8>, id: usize| {
                    _ = write!(
                        json,
                        r#""ReceiptHandle":"{}""#,
                        reply.messages[id].receipt_handle
                    )
                };
                entries(&mut json, reply.messages.len(), &handle);
                "x-amz-target: AmazonSQS.DeleteMessageBatch\r\n"
            }
        };
        post(out, "/", target, &json);
        finished
    })
}
