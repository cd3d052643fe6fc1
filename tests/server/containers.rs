//! Running where io_uring is forbidden, and what else a container needs.

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Server, assert_mentions, tolva, without_io_uring};

#[test]
fn server_falls_back_to_epoll_says_why_and_keeps_what_it_confirmed() {
    without_io_uring(|| {
        let mut server = Server::start();
        let io = &server.get("/v1/server").ok()["io"];
        assert_eq!(io["backend"], "epoll");
        assert_mentions(io["reason"].as_str().unwrap(), &["a seccomp filter"]);
        assert_mentions(
            &server.process.log(),
            &["using epoll", "seccomp", "io=epoll"],
        );

        server.create("/v1/queues/jobs", json!({}));
        (server.send("POST", "/v1/queues/jobs/messages", json!({"body": "x"}))).ok();
        server.crash_and_restart();
        let leased = server.send("POST", "/v1/queues/jobs/lease", json!({})).ok();
        assert_eq!(leased["messages"][0]["body"], "x");
    });
}

#[test]
fn library_falls_back_to_epoll_unless_it_is_told_to_use_io_uring() {
    without_io_uring(|| {
        let broker = tolva::Broker::builder().open().unwrap();
        assert_eq!(broker.stats().unwrap().io.backend, tolva::IoBackend::Epoll);
        let forced = tolva::Broker::builder().io(tolva::IoBackend::Uring).open();
        assert_mentions(
            &forced.unwrap_err().to_string(),
            &["cannot set up io_uring", "seccomp"],
        );
    });
}

#[test]
fn back_end_can_be_chosen() {
    let server = Server::start_with(&["--io", "epoll"]);
    let expected = json!({"backend": "epoll", "reason": "it was selected in the settings"});
    assert_eq!(server.get("/v1/server").ok()["io"], expected);
    let directory = TempDir::new().unwrap();
    tolva(directory.path(), &["serve", "--io", "kqueue"]).exits(2, &["write uring or epoll"]);
    let report = without_io_uring(|| tolva(directory.path(), &["doctor"])).stdout;
    assert_mentions(&report, &["ok      epoll is in use", "a seccomp filter"]);
}

#[test]
fn server_says_that_a_directory_in_memory_will_not_last() {
    let directory = TempDir::new_in("/dev/shm").unwrap();
    let path = directory.path().to_str().unwrap();
    let server = Server::start_with(&["--data-dir", path, "--journal-size", "64KiB"]);
    assert_mentions(
        &server.process.log(),
        &["is not persistent", "a reboot loses"],
    );
}

#[test]
fn health_check_passes_only_while_the_server_is_ready() {
    let mut server = Server::start();
    let address = server.process.address("http");
    let every_interface = address.replace("127.0.0.1", "0.0.0.0");
    let directory = TempDir::new().unwrap();
    let check = || tolva(directory.path(), &["health", "--http", &every_interface]);
    check().exits(0, &["ready"]);
    drop(server);
    check().exits(1, &["is not ready"]);
}
