//! A file system that is really full.

use std::process::Command;

use serde_json::json;

use crate::support::{Client, Process, each, eventually};

#[test]
#[ignore = "it mounts a small file system, which needs `unshare` and user name spaces"]
fn full_disk_refuses_publishes_lets_consumers_drain_and_recovers_by_itself() {
    let mount_point = tempfile::tempdir().unwrap();
    let script = r#"mount -t tmpfs -o size=24m tmpfs "$1" && exec "$0" serve --data-dir "$1" --http 127.0.0.1:0 --native 127.0.0.1:0 --memory 8MiB"#;
    let mut command = Command::new("unshare");
    command
        .args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            script,
            env!("CARGO_BIN_EXE_tolva"),
        ])
        .arg(mount_point.path());
    let mut process = Process::spawn(&mut command);
    let queue = Client::new(process.address("http")).queue(json!({}));
    let publish = || {
        queue.post(
            "/messages",
            json!({"body": "x".repeat(20_000), "waitMs": 20_000}),
        )
    };

    for _ in 0..2 {
        let mut confirmed = vec![
            eventually("room", || Some(publish()).filter(|it| it.status == 200)).ok()["id"].clone(),
        ];
        let refusal = loop {
            match publish() {
                reply if reply.status == 200 => confirmed.push(reply.ok()["id"].clone()),
                refusal => break refusal,
            }
        };
        refusal.fails(
            507,
            "diskFull",
            &["file system is full", "consume or purge"],
        );
        assert!(
            confirmed.len() * 20_000 > 12 << 20,
            "only {} fitted",
            confirmed.len()
        );

        let mut received = Vec::new();
        while received.len() < confirmed.len() {
            let leased = queue.lease(json!({"maxMessages": 50, "waitMs": 10_000}));
            assert!(queue.ack(&leased).iter().all(|status| status == "ok"));
            received.extend(each(&leased["messages"], "id"));
        }
        assert_eq!((received, queue.stat("lag")), (confirmed, 0));
    }
}
