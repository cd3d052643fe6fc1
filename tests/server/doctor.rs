//! `tolva doctor` on the real machine. What it advises for each reading is tested beside the
//! advice.

use tempfile::TempDir;

use crate::support::{Server, each, tolva, without_io_uring};

#[test]
fn machine_that_runs_a_broker_passes_and_is_left_as_it_was() {
    let directory = TempDir::new().unwrap();
    let ran = tolva(
        directory.path(),
        &["doctor", "--json", "--data-dir", "not/yet/made"],
    );
    let report = ran.json();
    ran.exits(if report["status"] == "ok" { 0 } else { 3 }, &[]);
    let checks = "kernel io_uring descriptors memlock governor cpu_quota memory data_dir free_space sync_time";
    assert_eq!(
        each(&report["checks"], "check"),
        Vec::from_iter(checks.split(' '))
    );
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn budget_beyond_the_machine_is_a_warning_also_beside_a_running_broker() {
    let server = Server::start();
    tolva(
        &server.data_dir(),
        &["doctor", "--data-dir", ".", "--memory", "1PiB"],
    )
    .exits(
        3,
        &[
            "memory       warn",
            "The broker can run here",
            "- memory: The kernel may kill",
        ],
    );
}

#[test]
fn what_would_stop_the_broker_fails_with_its_mend() {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("file"), "").unwrap();
    without_io_uring(|| {
        tolva(
            directory.path(),
            &["doctor", "--data-dir", "file", "--io", "uring"],
        )
    })
    .exits(
        1,
        &[
            "io_uring     fail",
            "seccomp.json",
            "cannot write to file: not a directory",
        ],
    );
}

#[test]
fn wrong_setting_is_refused_as_the_server_would_refuse_it() {
    let directory = TempDir::new().unwrap();
    tolva(directory.path(), &["doctor", "--ring-size", "1GiB"])
        .exits(2, &["a quarter of the memory budget"]);
}

#[test]
fn files_that_the_server_could_not_load_fail() {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("empty.toml"), "").unwrap();
    for (flags, cause) in [
        ("--users missing.toml", "missing.toml"),
        ("--users empty.toml", "no users"),
        ("--definitions missing.json", "missing.json"),
        ("--tls-cert cert.pem --tls-key key.pem", "key.pem"),
    ] {
        let words = Vec::from_iter(["doctor"].into_iter().chain(flags.split(' ')));
        tolva(directory.path(), &words).exits(1, &["cannot be loaded", cause]);
    }
}
