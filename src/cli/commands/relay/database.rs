//! Connects to PostgreSQL. The URL may contain a password, so it never appears in a message.
//!
//! The driver parses the URL, because the `url` crate cannot: PostgreSQL allows several hosts, or a
//! user with no host, and does not treat `+` in the query as a space.

use std::error::Error as _;
use std::ffi::OsString;
use std::fmt;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres::Config;
use postgres::config::Host;
use postgres::error::SqlState;

use super::tls::Tls;
use crate::{Error, ErrorKind, Result};

pub const SCHEMES: [&str; 2] = ["postgres", "postgresql"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server may be silent at the TCP level before the connection is dropped.
const TCP_TIMEOUT: Duration = Duration::from_secs(30);

/// A database to connect to. It displays as its hosts and its name.
#[derive(Clone)]
pub struct Database {
    config: Config,
    tls: Tls,
}

impl Database {
    /// Uses `password` if the URL has none.
    pub fn new(url: &str, password: Option<OsString>) -> Result<Self> {
        check_shape(url)?;
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let mut parameters = Vec::from_iter(query.split('&').filter(|it| !it.is_empty()));
        // Remove the options for certificate verification, which the driver does not support.
        let mode = take(&mut parameters, "sslmode=");
        let roots = take(&mut parameters, "sslrootcert=");
        let mut config: Config =
            format!("{base}?{}", parameters.join("&"))
                .parse()
                .map_err(|error| {
                    // If a password has an unescaped &, the driver's error would quote the rest of
                    // it as an unknown option.
                    let cause = if query.contains("password=") {
                        "check its parameters".to_owned()
                    } else {
                        cause(&error)
                    };
                    Error::invalid(format!("the database's URL cannot be read: {cause}"))
                })?;
        if config.get_hosts().is_empty() {
            return Err(Error::invalid(
                "the database's URL has no host; for a socket, add ?host=/var/run/postgresql",
            ));
        }
        if let Some(password) = password.filter(|_| config.get_password().is_none()) {
            config.password(password.as_bytes());
        }
        if config.get_application_name().is_none() {
            config.application_name("tolva relay");
        }
        config.connect_timeout(
            config
                .get_connect_timeout()
                .copied()
                .unwrap_or(CONNECT_TIMEOUT),
        );
        config.tcp_user_timeout(
            config
                .get_tcp_user_timeout()
                .copied()
                .unwrap_or(TCP_TIMEOUT),
        );
        config.keepalives_idle(config.get_keepalives_idle().min(TCP_TIMEOUT / 3));
        config.keepalives_interval(config.get_keepalives_interval().unwrap_or(TCP_TIMEOUT / 3));
        let tls = Tls::new(mode.as_deref(), roots.as_deref(), is_local(&config))?;
        config.ssl_mode(tls.negotiation());
        Ok(Self { config, tls })
    }

    pub fn application_name(&self) -> Option<&str> {
        self.config.get_application_name()
    }

    pub fn connect(&self) -> Result<postgres::Client> {
        self.config.connect(self.tls.connector()?).map_err(|error| {
            let cause = cause(&error);
            let advice = match error.code() {
                Some(&SqlState::INVALID_PASSWORD) => "check the user, and the password in the URL or in PGPASSWORD",
                _ if cause.contains("password missing") => "set PGPASSWORD",
                _ if cause.contains("not valid for name") => "connect with a host name that is in \
                    the certificate",
                _ if cause.contains("UnsupportedCertVersion") || cause.contains("CaUsedAsEndEntity") => {
                    "give the server a certificate that has a subject alternative name and is not \
                     a CA certificate, or use sslmode=verify-ca with its issuer as \
                     sslrootcert=FILE"
                }
                _ if cause.to_lowercase().contains("expired") && cause.contains("certificate") => {
                    "renew the server's certificate"
                }
                _ if cause.contains("certificate") => {
                    "give the server's CA, and any intermediate ones, as sslrootcert=FILE in the URL"
                }
                _ if cause.contains("TLS") => "set up TLS on the server, or add sslmode=disable to \
                    connect without TLS",
                _ => "check the URL, and that PostgreSQL accepts connections at that address",
            };
            Error::new(ErrorKind::Unreachable, format!("cannot connect to {self}: {cause}; {advice}"))
        })
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports();
        let hosts = self
            .config
            .get_hosts()
            .iter()
            .enumerate()
            .map(|(at, host)| match host {
                Host::Tcp(name) => format!(
                    "{name}:{}",
                    ports.get(at).or(ports.first()).unwrap_or(&5432)
                ),
                Host::Unix(directory) => directory.display().to_string(),
            });
        let name = self
            .config
            .get_dbname()
            .or(self.config.get_user())
            .unwrap_or_default();
        write!(f, "postgres://{}/{name}", Vec::from_iter(hosts).join(","))
    }
}

/// The full text of an error. The driver's `Display` shows only its category.
pub fn cause(error: &postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

/// Rejects a URL in which part of the password could be parsed as the host, and so be printed.
fn check_shape(url: &str) -> Result<()> {
    let Some((_, rest)) = url
        .trim()
        .split_once("://")
        .filter(|(scheme, _)| SCHEMES.contains(scheme))
    else {
        return Err(Error::invalid(
            "the database is not a URL; write it as postgres://USER@HOST:PORT/NAME",
        ));
    };
    if rest
        .rsplit_once('@')
        .is_some_and(|(credentials, _)| credentials.contains(['@', '/', '?']))
    {
        let advice = "in a user, password or parameter, write @ as %40, / as %2F and ? as %3F";
        return Err(Error::invalid(format!(
            "the database's URL is ambiguous; {advice}"
        )));
    }
    Ok(())
}

/// Removes a parameter, and returns its last value.
fn take(parameters: &mut Vec<&str>, prefix: &str) -> Option<String> {
    let parameter = parameters
        .extract_if(.., |it| it.starts_with(prefix))
        .last()?;
    Some(
        percent_decode_str(&parameter[prefix.len()..])
            .decode_utf8_lossy()
            .into_owned(),
    )
}

fn is_local(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost"
                || name
                    .parse()
                    .is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

#[cfg(test)]
mod tests {
    use postgres::config::SslMode;

    use super::*;

    #[test]
    fn tls_is_optional_by_default_only_on_this_host() {
        for (url, mode) in [
            ("postgres://me@localhost/shop", SslMode::Prefer),
            ("postgres://me@[::1]/shop", SslMode::Prefer),
            ("postgres:///shop?host=/run/postgresql", SslMode::Prefer),
            ("postgres://me@db.example/shop", SslMode::Require),
            ("postgres://me@localhost,db.example/shop", SslMode::Require),
            (
                "postgres://me@localhost/shop?hostaddr=192.0.2.1",
                SslMode::Require,
            ),
            (
                "postgresql://me@db.example/shop?sslmode=disable&connect_timeout=3",
                SslMode::Disable,
            ),
        ] {
            assert_eq!(
                Database::new(url, None).unwrap().config.get_ssl_mode(),
                mode,
                "{url}"
            );
        }
    }

    #[test]
    fn no_part_of_a_password_is_shown() {
        let database = Database::new(
            "postgres://me:s3cret@localhost:6432/shop",
            Some("other".into()),
        )
        .unwrap();
        assert_eq!(database.config.get_password(), Some(&b"s3cret"[..]));
        assert_eq!(database.to_string(), "postgres://localhost:6432/shop");
        for wrong in [
            "host=db password=s3cret",
            "postgres://me:a@s3cret@db/shop",
            "postgres://me:a?s3cret@db/shop",
            "postgres://me:s3cret/shop",
            "postgres://db/shop?password=a@s3cret",
            "postgres://db/shop?password=a&s3cret=b",
            "postgres://me:s3cret@db/shop?sslmode=verify",
        ] {
            let error = Database::new(wrong, None).err().expect(wrong);
            assert!(!error.to_string().contains("s3cret"), "{error}");
        }
    }
}
