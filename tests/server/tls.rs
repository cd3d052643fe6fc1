//! TLS on each listener, in the client and in the commands.

use std::io::Read;
use std::net::TcpStream;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;
use tempfile::TempDir;
use tolva::client::Client;
use tolva::{ErrorKind, Message, QueueConfig};

use crate::support::{PATIENCE, Process, assert_mentions, eventually, serve, tolva};

/// Writes a new CA to `ca_file`, and has it issue `cert.pem` and `key.pem` for 127.0.0.1.
fn issue(directory: &Path, ca_file: &str) {
    issue_for("127.0.0.1", directory, ca_file);
}

fn issue_for(name: &str, directory: &Path, ca_file: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, ca_file);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([name.to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    for (name, text) in [
        (ca_file, authority.pem()),
        ("cert.pem", certificate.pem()),
        ("key.pem", key.serialize_pem()),
    ] {
        std::fs::write(
            directory.join(name),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
        )
        .unwrap();
    }
}

fn start(flags: &[&str]) -> (TempDir, Process) {
    let directory = TempDir::new().unwrap();
    issue(directory.path(), "ca.pem");
    let tls = [
        "--http",
        "127.0.0.1:0",
        "--tls-cert",
        "cert.pem",
        "--tls-key",
        "key.pem",
        "--journal-size",
        "256KiB",
    ];
    let process = Process::spawn(serve(directory.path()).args(tls).args(flags));
    (directory, process)
}

#[test]
fn messages_of_every_size_pass_whichever_shard_has_their_queue() {
    let (directory, mut process) = start(&[]);
    let clients = Client::builder(&format!("tolvas://{}", process.address("tolvas")))
        .ca_file(directory.path().join("ca.pem"));
    // Queues go round the shards, so some of these connections move with their session.
    for name in ["a", "b", "c", "d"] {
        let queue = clients
            .clone()
            .connect()
            .unwrap()
            .queue(name, QueueConfig::default())
            .unwrap();
        let bodies = Vec::from_iter(
            [0, 100, 16_384, 70_000, 3 << 20]
                .map(|length| Vec::from_iter((0..length).map(|at| (at % 251) as u8))),
        );
        let confirms = Vec::from_iter(
            bodies
                .iter()
                .map(|body| queue.producer().send(Message::new(body)).unwrap()),
        );
        for (body, confirm) in bodies.iter().zip(confirms) {
            confirm.wait_timeout(PATIENCE).unwrap();
            let delivery = queue
                .consumer()
                .unwrap()
                .recv_timeout(PATIENCE)
                .unwrap()
                .unwrap();
            assert!(delivery.body() == body);
            delivery.ack().unwrap();
        }
    }
}

#[test]
fn commands_reach_either_listener_and_a_backup_comes_over_https() {
    let (directory, mut process) = start(&[]);
    let https = format!("https://{}", process.address("https"));
    let native = format!("tolvas://{}", process.address("tolvas"));
    let run = |url: &str, words: &[&str]| {
        tolva(
            directory.path(),
            &[words, &["--url", url, "--ca-file", "ca.pem"]].concat(),
        )
    };
    run(&https, &["queue", "create", "jobs"]).exits(0, &["created"]);
    run(&native, &["backup", "saved"]).exits(0, &[]);
    tolva(
        directory.path(),
        &["restore", "saved", "--data-dir", "restored"],
    )
    .exits(0, &[]);
    run(&native.replace("tolvas", "tolva"), &["queue", "list"]).exits(4, &["tolvas://"]);
    run(&https.replace("https", "http"), &["queue", "list"]).exits(4, &["use https://"]);
    run(
        &native.replace("127.0.0.1", "localhost"),
        &["queue", "list"],
    )
    .exits(4, &["certificate"]);
}

#[test]
fn sighup_replaces_the_certificate_unless_the_new_one_is_unusable() {
    let (directory, mut process) = start(&[]);
    let url = format!("tolvas://{}", process.address("tolvas"));
    let connect = |ca_file| {
        Client::builder(&url)
            .ca_file(directory.path().join(ca_file))
            .connect()
    };
    let early = connect("ca.pem").unwrap();
    let old_key = std::fs::read(directory.path().join("key.pem")).unwrap();
    issue(directory.path(), "next-ca.pem");
    let error = connect("next-ca.pem").unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unreachable && error.to_string().contains("certificate"),
        "{error}"
    );

    process.signal(Signal::HUP);
    eventually("the new certificate", || connect("next-ca.pem").ok());
    assert!(connect("ca.pem").is_err() && early.queues("", 1).is_ok());
    std::fs::write(directory.path().join("key.pem"), old_key).unwrap();
    process.signal(Signal::HUP);
    eventually("the refusal", || {
        process
            .log()
            .contains("kept the old certificate")
            .then_some(())
    });
    connect("next-ca.pem").unwrap();
}

#[test]
fn handshake_that_never_comes_is_dropped_and_wrong_files_stop_the_start() {
    let (directory, mut process) = start(&["--handshake-timeout", "50ms"]);
    let mut silent = TcpStream::connect(process.address("https")).unwrap();
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    for (flags, cause) in [
        (&["--tls-cert", "cert.pem"][..], "must be used together"),
        (
            &["--tls-cert", "key.pem", "--tls-key", "key.pem"],
            "no certificate",
        ),
        (
            &["--tls-cert", "cert.pem", "--tls-key", "cert.pem"],
            "private key",
        ),
        (
            &["--tls-cert", "ca.pem", "--tls-key", "key.pem"],
            "first certificate",
        ),
    ] {
        let mut refused = Process::spawn(serve(directory.path()).args(flags));
        assert_eq!(refused.exit_code(), Some(2));
        assert_mentions(&refused.log(), &[cause]);
    }
}

#[test]
fn backup_through_a_unix_socket_says_which_url_to_give_if_the_certificate_is_refused() {
    let (directory, mut process) = start(&["--unix", "t.sock"]);
    process.address("https");
    let ran = tolva(
        directory.path(),
        &["backup", "saved", "--url", "unix:t.sock"],
    );
    ran.exits(4, &["--url as https://HOST:PORT"]);
}

#[test]
fn client_logs_in_with_a_certificate_of_the_trusted_ca() {
    let clients = TempDir::new().unwrap();
    let forgers = TempDir::new().unwrap();
    for directory in [&clients, &forgers] {
        issue_for("worker.example", directory.path(), "ca.pem");
    }
    let add = "user add worker --certificate worker.example --admin jobs";
    tolva(clients.path(), &Vec::from_iter(add.split(' '))).exits(0, &[]);
    let file = |name| clients.path().join(name).to_str().unwrap().to_owned();
    let (directory, mut process) = start(&[
        "--users",
        &file("users.toml"),
        "--tls-client-ca",
        &file("ca.pem"),
    ]);
    let ca_file = directory.path().join("ca.pem");
    for scheme in ["tolvas", "https"] {
        let url = format!("{scheme}://{}", process.address(scheme));
        let run = |keys: &TempDir, words: &str| {
            let login = ["--url", &url, "--ca-file", ca_file.to_str().unwrap()];
            tolva(keys.path(), &Vec::from_iter(words.split(' ').chain(login)))
        };
        let with_certificate =
            |words| format!("{words} --client-cert cert.pem --client-key key.pem");
        run(&clients, &with_certificate("queue create jobs")).exits(0, &["jobs"]);
        run(&clients, &with_certificate("queue create other")).exits(8, &["worker"]);
        run(&clients, "queue list").exits(8, &[]);
        assert_ne!(run(&forgers, &with_certificate("queue list")).code, Some(0));
    }
}

#[test]
fn expired_certificate_is_reported_by_doctor_the_log_and_a_metric() {
    let (directory, mut process) = start(&[]);
    let url = format!("tolvas://{}", process.address("tolvas"));
    let builder = Client::builder(&url).ca_file(directory.path().join("ca.pem"));
    assert!(builder.connect().is_ok() && !process.log().contains("expire"));

    let key = KeyPair::generate().unwrap();
    let mut expired = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let certificate = expired.self_signed(&key).unwrap();
    std::fs::write(directory.path().join("cert.pem"), certificate.pem()).unwrap();
    std::fs::write(directory.path().join("key.pem"), key.serialize_pem()).unwrap();
    let warning = "cert.pem expired at 2020-01-01T00:00:00Z";
    let doctor = ["doctor", "--tls-cert", "cert.pem", "--tls-key", "key.pem"];
    tolva(directory.path(), &doctor).exits(3, &[warning]);

    process.signal(Signal::HUP);
    eventually("the warning", || {
        process.log().contains(warning).then_some(())
    });
    #[allow(deprecated, reason = "the server uses the same provider")]
    let unverified = ureq::tls::TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .disable_verification(true);
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .tls_config(unverified.build());
    let request = ureq::Agent::from(config.build())
        .get(format!("https://{}/metrics", process.address("https")));
    let metrics = request
        .call()
        .unwrap()
        .into_body()
        .read_to_string()
        .unwrap();
    assert_mentions(
        &metrics,
        &["\ntolva_certificate_expiry_time_seconds 1577836800\n"],
    );
}
