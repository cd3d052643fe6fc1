//! Where settings come from, and what the server says when it cannot start.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{Process, Server, assert_mentions, serve, tolva};

const ANY_PORT: [&str; 2] = ["--http", "127.0.0.1:0"];

#[track_caller]
fn assert_refuses(command: &mut Command, exit_code: i32, parts: &[&str]) {
    let mut process = Process::spawn(command);
    assert_eq!(process.exit_code(), Some(exit_code));
    assert_mentions(&process.log(), parts);
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let directory = TempDir::new().unwrap();
    let file = "\u{feff}data_dir = \"file\"\r\nhttp = \"127.0.0.1:0\"\r\n\r\njournal_size = \"256 KiB\"\r\n";
    std::fs::write(directory.path().join("tolva.toml"), file).unwrap();
    let check = |command: &mut Command, winner: &str| {
        assert!(!directory.path().join(winner).exists());
        Process::spawn(command).address("http");
        assert!(directory.path().join(winner).exists());
    };
    let mut command = serve(directory.path());
    check(command.args(["--config", "tolva.toml"]), "file");
    check(command.env("TOLVA_DATA_DIR", "variable"), "variable");
    check(command.args(["--data-dir", "flag"]), "flag");
}

#[test]
fn wrong_settings_name_the_fix() {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("typo.toml"), "\nmemroy = \"1GiB\"\n").unwrap();
    for (flags, fix) in [
        (["--config", "typo.toml"], "did you mean \"memory\"?"),
        (["--config", "missing.toml"], "missing.toml"),
        (["--http", "7680"], "a host and a port"),
        (["--cores", "60000"], "choose from"),
        (["--memory", "1KiB"], "memory budget"),
        (["--spin", "1s"], "spin"),
        (["--batch-size", "1MiB"], "batch size"),
        (["--ring-size", "200MiB"], "a quarter of the memory budget"),
        (["--core", "60000:spin=1ms"], "runs no shard"),
        (["--journal-size", "1"], "journal length"),
    ] {
        assert_refuses(
            serve(directory.path())
                .env("TOLVA_HTTP", "127.0.0.1:0")
                .args(flags),
            2,
            &[fix],
        );
    }
}

#[test]
fn port_of_another_broker_is_not_shared() {
    let first = Server::start();
    let directory = TempDir::new().unwrap();
    let address = first.address();
    assert_refuses(
        serve(directory.path()).args(["--http", &address]),
        1,
        &[&address, "already in use", "--http"],
    );
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn locked_data_directory_is_left_to_its_broker() {
    let first = Server::start();
    let directory = TempDir::new().unwrap();
    let mut second = serve(directory.path());
    second
        .args(ANY_PORT)
        .arg("--data-dir")
        .arg(first.data_dir());
    assert_refuses(
        &mut second,
        1,
        &["locked by another broker", "choose another directory"],
    );
    first.get("/readyz").ok();
}

/// Two NFS mounts are two directories to `flock`, and share only their regular files, as hard links
/// do.
#[test]
fn directory_that_shares_only_its_files_with_a_broker_is_locked() {
    let first = Server::start();
    let other_mount = TempDir::new().unwrap();
    for file in first.data_dir().read_dir().unwrap().map(Result::unwrap) {
        std::fs::hard_link(file.path(), other_mount.path().join(file.file_name())).unwrap();
    }
    assert_refuses(
        serve(other_mount.path())
            .args(ANY_PORT)
            .args(["--data-dir", "."]),
        1,
        &["locked by another broker"],
    );
    for command in ["check", "repair"] {
        tolva(other_mount.path(), &[command, "--data-dir", "."])
            .exits(1, &["locked by another broker"]);
    }
}
