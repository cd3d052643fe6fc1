//! TLS, passwords, and the mistakes that are found at the start.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::rig::{Rig, from_suite, logs};
use crate::support::{Process, finish};

/// The server's certificate is for `localhost`, and so not for `127.0.0.1`.
fn url(rig: &Rig, host: &str, parameters: &str) -> String {
    let parameters = parameters.replace(
        "sslrootcert=",
        &format!("sslrootcert={}/", from_suite("CERTIFICATES")),
    );
    format!(
        "{}?hostaddr=127.0.0.1&{parameters}",
        rig.url.replace("127.0.0.1", host)
    )
}

fn password(rig: &Rig) -> &str {
    rig.url
        .split_once("tolva:")
        .unwrap()
        .1
        .split_once('@')
        .unwrap()
        .0
}

#[test]
fn each_sslmode_connects_to_a_server_that_meets_it() {
    let mut rig = Rig::new();
    let system_ca = format!("{}/ca.crt", from_suite("CERTIFICATES"));
    for (host, parameters, is_encrypted) in [
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=ca.crt&channel_binding=require",
            true,
        ),
        ("localhost", "sslmode=verify-full", true),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.crt", true),
        ("127.0.0.1", "sslmode=require", true),
        ("127.0.0.1", "", true),
        ("127.0.0.1", "sslmode=disable", false),
    ] {
        let mut command = rig.command(&[&url(&rig, host, parameters)]);
        if parameters == "sslmode=verify-full" {
            command.env("SSL_CERT_FILE", &system_ca);
        }
        let relay = Process::spawn(&mut command);
        logs(&relay, "relaying");
        let sql = format!(
            "SELECT ssl FROM pg_stat_ssl WHERE pid IN (SELECT pid {})",
            rig.relay_sessions()
        );
        assert_eq!(
            rig.sql.query_one(&sql, &[]).unwrap().get::<_, bool>(0),
            is_encrypted,
            "{parameters}"
        );
        assert!(!relay.log().contains(password(&rig)));
        drop(relay);
        rig.end_relay_sessions();
    }
}

#[test]
fn a_server_that_cannot_prove_who_it_is_is_refused() {
    let rig = Rig::new();
    for (host, parameters, code, advice) in [
        (
            "127.0.0.1",
            "sslmode=verify-full&sslrootcert=ca.crt",
            4,
            "connect with a host name that is in the certificate",
        ),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=stranger.crt",
            4,
            "give the server's CA",
        ),
        (
            "localhost",
            "sslmode=verify-ca&sslrootcert=stranger.crt",
            4,
            "give the server's CA",
        ),
        (
            "localhost",
            "sslmode=require&sslrootcert=stranger.crt",
            4,
            "give the server's CA",
        ),
        (
            "localhost",
            "sslmode=verify-full",
            4,
            "give the server's CA",
        ),
        ("db.example", "", 4, "give the server's CA"),
        (
            "localhost",
            "sslmode=verify-ca",
            2,
            "cannot rely on the system's CAs",
        ),
        (
            "localhost",
            "sslrootcert=password",
            2,
            "contains no certificate",
        ),
    ] {
        let ran = finish(rig.command(&[&url(&rig, host, parameters)]));
        ran.exits(code, &[advice]);
        assert!(!ran.stderr.contains(password(&rig)), "{ran:?}");
    }
}

#[test]
fn a_server_that_declines_tls_gets_no_login() {
    let rig = Rig::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "postgres://me:secret@{}/shop?sslmode=require",
        listener.local_addr().unwrap()
    );
    let server = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.read_exact(&mut [0; 8]).unwrap();
        socket.write_all(b"N").unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap()
    });
    finish(rig.command(&[&url])).exits(4, &["does not support TLS"]);
    assert_eq!(server.join().unwrap(), 0);
}

#[test]
fn a_password_may_come_from_the_environment_and_is_never_shown() {
    let rig = Rig::new();
    let bare = rig.url.replace(&format!(":{}", password(&rig)), "");
    logs(
        &Process::spawn(rig.command(&[&bare]).env("PGPASSWORD", password(&rig))),
        "relaying",
    );
    finish(rig.command(&[&bare])).exits(4, &["set PGPASSWORD"]);

    let wrong = rig.url.replace(password(&rig), "s3cret");
    for (arguments, code, text) in [
        (&[][..], 4, "password authentication failed"),
        (&["--url", &wrong], 2, "--url is the Tolva server"),
        (&["--help"], 0, "TOLVA_DATABASE_URL"),
    ] {
        let mut command = rig.command(arguments);
        command.env("TOLVA_DATABASE_URL", &wrong);
        let ran = finish(command);
        ran.exits(code, &[text]);
        assert!(!format!("{ran:?}").contains("s3cret"), "{ran:?}");
    }
}

#[test]
fn a_table_that_cannot_serve_is_refused_with_the_mend() {
    let mut rig = Rig::new();
    rig.run("CREATE TABLE other (id bigint, body text)");
    rig.run("CREATE ROLE reader LOGIN PASSWORD 'reader'; GRANT SELECT ON outbox TO reader");
    let as_reader = rig
        .url
        .replace(&format!("tolva:{}", password(&rig)), "reader:reader");
    finish(rig.command(&[&rig.url, "--table", "missing"]))
        .exits(3, &["\"missing\"", "tolva relay --ddl"]);
    finish(rig.command(&[&rig.url, "--table", "other"]))
        .exits(1, &["\"uid\" does not exist", "tolva relay --ddl"]);
    finish(rig.command(&[&as_reader]))
        .exits(1, &["permission denied", "grant SELECT, UPDATE and DELETE"]);
}
