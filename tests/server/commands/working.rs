//! `work`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;

use super::Shell;
use crate::support::{Process, each, eventually};

fn start(shell: &Shell, script: &str) -> Process {
    Process::spawn(shell.command("work jobs -- sh -c").arg(script))
}

#[test]
fn command_gets_the_message_and_its_exit_code_settles_it() {
    let shell = Shell::new();
    shell
        .pipe("0\n65\n1\n", "send jobs -k k -H trace-id=a41f")
        .exits(0, &[]);
    let script = r#"code=$(cat); echo "$code $TOLVA_ATTEMPT $TOLVA_ORDERING_KEY $TOLVA_HEADER_TRACE_ID" >>log; exit $code"#;
    let mut worker = start(&shell, script);
    eventually("all to be settled", || {
        (shell.stats()["lag"] == 0).then_some(())
    });
    worker.signal(Signal::INT);
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(
        shell.read("log").unwrap(),
        "0 1 k a41f\n65 1 k a41f\n1 1 k a41f\n1 2 k a41f\n"
    );
    let dead = shell.run("dlq list jobs --json").json();
    assert_eq!(each(&dead["messages"], "body"), ["65", "1"]);
    assert_eq!(
        dead["messages"][0]["deadLetter"]["reason"],
        "sh ended with exit status: 65"
    );
}

#[test]
fn first_signal_lets_the_command_finish_and_a_second_ends_it() {
    for (signals, settled) in [(1, json!([1, 0])), (2, json!([0, 1]))] {
        let shell = Shell::new();
        shell.pipe("a\nb\n", "send jobs").exits(0, &[]);
        let mut worker = start(
            &shell,
            "touch started; while [ -e started ]; do sleep 0.01; done",
        );
        eventually("the command", || shell.read("started"));
        worker.signal(Signal::TERM);
        eventually("the notice", || {
            worker.log().contains("stopping").then_some(())
        });
        match signals {
            1 => fs::remove_file(shell.directory.path().join("started")).unwrap(),
            _ => worker.signal(Signal::TERM),
        }
        assert_eq!(worker.exit_code(), Some(0));
        assert_eq!(
            json!([shell.stats()["acked"], shell.stats()["retries"]]),
            settled
        );
    }
}

#[test]
fn command_that_cannot_run_uses_no_attempt() {
    let shell = Shell::new();
    shell.run("send jobs a").exits(0, &[]);
    shell.write("script", "#!/missing\n");
    fs::set_permissions(
        shell.directory.path().join("script"),
        Permissions::from_mode(0o755),
    )
    .unwrap();
    shell
        .run("work jobs -- ./script")
        .exits(2, &["cannot run \"./script\""]);
    let outcome = shell
        .run("work jobs --until-idle 1s --json -- echo noise")
        .json();
    assert_eq!(
        json!([outcome["outcome"], outcome["attempt"]]),
        json!(["acked", 1])
    );
}

#[test]
fn mistyped_program_is_refused_before_any_message_comes() {
    let shell = Shell::new();
    shell
        .run("work jobs --until-idle 1s -- ./missing")
        .exits(2, &["cannot run \"./missing\""]);
    shell
        .run("work jobs --until-idle 1s -- missing")
        .exits(2, &["not on the PATH"]);
}

#[test]
fn concurrency_is_not_bounded_by_the_limit_on_descriptors() {
    let shell = Shell::new();
    let mut worker = shell.command("work jobs -c 40 -- sh -c");
    let mut worker = worker
        .arg("echo >>started; while [ -e started ]; do sleep 0.1; done")
        .spawn()
        .unwrap();
    let pid = Pid::from_child(&worker);
    prlimit(
        Some(pid),
        Resource::Nofile,
        Rlimit {
            current: Some(32),
            maximum: Some(32),
        },
    )
    .unwrap();
    shell.pipe("a\n".repeat(40), "send jobs").exits(0, &[]);
    eventually("every command to start", || {
        shell.read("started").filter(|started| started.len() == 40)
    });
    rustix::process::kill_process(pid, Signal::TERM).unwrap();
    fs::remove_file(shell.directory.path().join("started")).unwrap();
    assert!(worker.wait().unwrap().success());
}
