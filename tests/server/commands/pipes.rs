//! `recv` acks a message only once its reader has it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use rustix::io::ioctl_fionread;
use serde_json::{Value, json};

use super::Shell;
use crate::support::{eventually, finish};

/// The queue `jobs` holds the numbers from 0 up to `count`.
fn with_numbers(count: u32) -> Shell {
    let shell = Shell::new();
    shell.pipe(numbers(0..count), "send jobs").exits(0, &[]);
    shell
}

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// How many messages were acked, are still waiting, and have used an attempt.
fn counts(shell: &Shell) -> Value {
    let stats = shell.stats();
    json!([stats["acked"], stats["visible"], stats["retries"]])
}

/// Runs `line | reader`, and returns what the reader printed.
fn through(shell: &Shell, line: &str, reader: &str) -> String {
    let mut recv = shell.command(line).stdout(Stdio::piped()).spawn().unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-c", reader])
        .stdin(recv.stdout.take().unwrap());
    let printed = finish(command).stdout;
    await_success(&mut recv);
    printed
}

fn await_success(recv: &mut Child) {
    assert!(eventually("recv to exit", || recv.try_wait().unwrap()).success());
}

/// A pipe and a socket pair, each as its reading end and its writing end.
fn channels() -> [(File, OwnedFd); 2] {
    let pipe = io::pipe().unwrap();
    let sockets = UnixStream::pair().unwrap();
    [
        (OwnedFd::from(pipe.0).into(), pipe.1.into()),
        (OwnedFd::from(sockets.0).into(), sockets.1.into()),
    ]
}

#[test]
fn head_costs_only_the_messages_that_it_prints() {
    let shell = with_numbers(5000);
    assert_eq!(through(&shell, "recv jobs --all", "head -1"), "0\n");
    assert_eq!(counts(&shell), json!([1, 4999, 0]));
    assert_eq!(
        through(&shell, "recv jobs --follow", "head -150"),
        numbers(1..151)
    );
    assert!(through(&shell, "recv jobs -n 50 --json", "grep -m1 '\"152\"'").contains("152"));
    assert_eq!(
        through(&shell, "recv jobs --all", "read line; echo $line"),
        "153\n"
    );
    assert_eq!(counts(&shell), json!([154, 4846, 0]));
    assert_eq!(
        through(&shell, "recv jobs --all", "cat"),
        numbers(154..5000)
    );
}

#[test]
fn message_that_is_read_in_part_or_not_at_all_stays_in_the_queue() {
    // Each message is "abc\n".
    for (read_bytes, acked) in [(0, 0), (3, 0), (4, 1), (6, 1)] {
        for (mut reader, writer) in channels() {
            let shell = Shell::new();
            shell.pipe("abc\n".repeat(3), "send jobs").exits(0, &[]);
            let mut recv = shell
                .command("recv jobs --all")
                .stdout(writer)
                .spawn()
                .unwrap();
            reader.read_exact(&mut vec![0; read_bytes]).unwrap();
            eventually("unread bytes", || {
                (ioctl_fionread(&reader).unwrap() > 0).then_some(())
            });
            drop(reader);
            await_success(&mut recv);
            assert_eq!(
                counts(&shell),
                json!([acked, 3 - acked, 0]),
                "after {read_bytes} bytes"
            );
        }
    }
}

#[test]
fn reader_that_leaves_during_a_large_message_does_not_cost_it() {
    for (mut reader, writer) in channels() {
        let shell = Shell::new();
        shell
            .pipe(vec![b'x'; 4 << 20], "send jobs --file -")
            .exits(0, &[]);
        let mut recv = shell.command("recv jobs").stdout(writer).spawn().unwrap();
        reader.read_exact(&mut [0; 10]).unwrap();
        drop(reader);
        await_success(&mut recv);
        assert_eq!(counts(&shell), json!([0, 1, 0]));
    }
}

#[test]
fn killed_recv_has_acked_nothing_that_was_unread() {
    let shell = with_numbers(3);
    let mut recv = shell
        .command("recv jobs --all")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let reader = recv.stdout.take().unwrap();
    eventually("unread bytes", || {
        (ioctl_fionread(&reader).unwrap() > 0).then_some(())
    });
    recv.kill().unwrap();
    recv.wait().unwrap();
    assert_eq!(shell.output("recv jobs -n 3 --wait 30s").lines().count(), 3);
}

#[test]
fn at_most_once_queue_is_not_read_ahead() {
    let shell = with_numbers(50);
    shell
        .run("queue set jobs --delivery at-most-once")
        .exits(0, &[]);
    assert_eq!(through(&shell, "recv jobs --all", "head -1"), "0\n");
    // The second message is settled before it is written, if `head` is still there then.
    assert!(shell.stats()["visible"].as_u64().unwrap() >= 48);
}

#[test]
fn file_gets_every_message_and_a_full_device_costs_none() {
    let shell = with_numbers(250);
    let mut to_full = shell.command("recv jobs --all");
    to_full.stdout(File::options().write(true).open("/dev/full").unwrap());
    finish(to_full).exits(1, &["cannot write to standard output"]);
    assert_eq!(counts(&shell), json!([0, 250, 0]));

    let mut to_file = shell.command("recv jobs --all");
    to_file.stdout(File::create(shell.directory.path().join("saved")).unwrap());
    finish(to_file).exits(0, &[]);
    assert_eq!(shell.read("saved").unwrap(), numbers(0..250));
    assert_eq!(counts(&shell), json!([250, 0, 0]));
}
