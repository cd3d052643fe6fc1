//! The certificates that PostgreSQL's manual makes. The one test here has the spare cluster to
//! itself.

use postgres::NoTls;

use crate::rig::{Rig, from_suite, logs};
use crate::support::{Process, eventually, finish};

fn spare_session() -> postgres::Client {
    postgres::Client::connect(&from_suite("SPARE_DATABASE_URL"), NoTls).unwrap()
}

/// Returns once new sessions get this certificate and protocol.
fn serve(certificate: &str, protocol: &str) {
    let settings = [
        ("ssl_cert_file", format!("../{certificate}.crt")),
        ("ssl_key_file", format!("../{certificate}.key")),
        ("ssl_max_protocol_version", protocol.to_owned()),
    ];
    let mut session = spare_session();
    for (name, value) in &settings {
        session
            .batch_execute(&format!("ALTER SYSTEM SET {name} = '{value}'"))
            .unwrap();
    }
    session.batch_execute("SELECT pg_reload_conf()").unwrap();
    for (name, value) in &settings {
        let current = || {
            spare_session()
                .query_one("SELECT current_setting($1)", &[name])
                .unwrap()
                .get::<_, String>(0)
        };
        eventually(name, || (current() == *value).then_some(()));
    }
}

#[test]
fn a_version_1_or_self_signed_certificate_serves_every_mode_that_checks_no_name() {
    let rig = Rig::new();
    spare_session()
        .batch_execute(&finish(rig.command(&["--ddl"])).stdout)
        .unwrap();
    let relay = |parameters: &str| {
        let parameters = parameters.replace(
            "sslrootcert=",
            &format!("sslrootcert={}/", from_suite("CERTIFICATES")),
        );
        // Channel binding shows that the session is encrypted.
        rig.command(&[&format!(
            "{}?channel_binding=require&{parameters}",
            from_suite("SPARE_DATABASE_URL")
        )])
    };
    let connects = |parameters| logs(&Process::spawn(&mut relay(parameters)), "INFO");

    for protocol in ["TLSv1.2", "TLSv1.3"] {
        serve("version-1", protocol);
        connects("sslmode=require");
        connects("");
        connects("sslmode=require&sslrootcert=ca.crt");
    }
    connects("sslmode=verify-ca&sslrootcert=ca.crt");
    finish(relay("sslmode=verify-ca&sslrootcert=stranger.crt")).exits(4, &["give the server's CA"]);
    finish(relay("sslmode=verify-full&sslrootcert=ca.crt"))
        .exits(4, &["subject alternative name", "verify-ca"]);

    serve("version-1-chain", "TLSv1.3");
    connects("sslmode=require");
    connects("sslmode=verify-ca&sslrootcert=intermediate.crt");
    finish(relay("sslmode=verify-ca&sslrootcert=ca.crt")).exits(4, &["intermediate"]);

    serve("stranger", "TLSv1.3");
    connects("sslmode=require");
    connects("sslmode=verify-ca&sslrootcert=stranger.crt");
    finish(relay("sslmode=verify-ca&sslrootcert=ca.crt")).exits(4, &["give the server's CA"]);
}
