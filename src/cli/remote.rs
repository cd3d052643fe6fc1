//! Reaching a server. Either of its URLs serves every command: the server says where its other
//! listeners are.

use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::*;
use serde_json::Value;
use ureq::http::Uri;
use ureq::http::header::AUTHORIZATION;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::config::login::Login;
use super::output::exit;
use super::output::{json_line, print};
use crate::client::{Client, ClientBuilder, Credentials, Group};
use crate::{Error, ErrorKind, Result, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const LISTENERS: &str = "/v1/listeners";

#[derive(clap::Args)]
pub struct Remote {
    #[command(flatten)]
    pub login: Login,

    /// Print JSON, one value a line
    #[arg(long, global = true, display_order = 901)]
    pub json: bool,
}

// What a command consumes from.
#[derive(clap::Args)]
pub struct Source {
    /// The queue, or the topic if --group is given
    pub queue: String,

    /// A group of that topic
    #[arg(short, long)]
    pub group: Option<String>,
}

impl Source {
    pub fn open(&self, client: &Client) -> Result<Group> {
        match &self.group {
            Some(group) => client.open_topic(&self.queue)?.open_group(group),
            None => client
                .open_queue(&self.queue)
                .map(|queue| Group::clone(&queue))
                .map_err(exit::suggest_group),
        }
    }
}

impl Remote {
    pub fn url(&self) -> &str {
        self.login.url()
    }

    pub fn connect(&self) -> Result<Client> {
        self.connect_with(|client| client)
    }

    pub fn connect_with(
        &self,
        adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Result<Client> {
        self.reach(adjust).map(|(client, _)| client)
    }

    /// A client, and the native URL that it has reached.
    fn reach(
        &self,
        adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Result<(Client, String)> {
        let Some(http) = self.as_http() else {
            return Ok((
                adjust(self.login.client_of(self.url())?).connect()?,
                self.url().to_owned(),
            ));
        };
        let listeners = self.listeners_at(http)?;
        let native = self.find(&listeners, "tolva")?;
        let client = adjust(self.login.client_of(&native)?).connect()?;
        self.check_same(
            &listeners,
            &client.call("GET", LISTENERS, &Value::Null)?,
            &native,
        )
        .map(|()| (client, native))
    }

    pub fn native_url(&self) -> Result<String> {
        self.reach(|client| client).map(|(_, url)| url)
    }

    pub fn http_url(&self) -> Result<String> {
        if let Some(http) = self.as_http() {
            return Ok(http.to_owned());
        }
        let listeners = self.connect()?.call("GET", LISTENERS, &Value::Null)?;
        let http = self.find(&listeners, "http")?;
        let found = self
            .listeners_at(&http)
            .map_err(|error| match error.kind() {
                // A socket's path gives no host name, and a certificate is seldom made for the
                // address that is bound.
                ErrorKind::Unreachable if self.url().starts_with("unix:") && has_tls(&http) => {
                    Error::new(
                        error.kind(),
                        format!(
                            "{error} as https://HOST:PORT, with a name that its certificate has"
                        ),
                    )
                }
                _ => error,
            })?;
        self.check_same(&listeners, &found, &http).map(|()| http)
    }

    /// Prints the outcome for a script or for a person.
    pub fn report(&self, json: &Value, text: impl FnOnce() -> String) -> Result<()> {
        print(if self.json { json_line(json) } else { text() })
    }

    fn as_http(&self) -> Option<&str> {
        let url = self.url().trim_end_matches('/');
        url.split_once("://")
            .is_some_and(|(scheme, _)| matches!(&*scheme.to_ascii_lowercase(), "http" | "https"))
            .then_some(url)
    }

    /// The server's listener for `scheme`, with or without TLS, as it is reached from here.
    fn find(&self, listeners: &Value, scheme: &str) -> Result<String> {
        let mut urls = listeners["urls"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let bound = urls.find_map(|url| {
            let (found, address) = url
                .split_once("://")
                .filter(|(found, _)| found.trim_end_matches('s') == scheme)?;
            Some((found, address.parse::<SocketAddr>().ok()?))
        });
        let missing = || {
            Error::new(
                ErrorKind::Unsupported,
                format!("{} has no {scheme}:// listener", self.url()),
            )
        };
        let ((scheme, bound), given) = (bound.ok_or_else(missing)?, self.url());
        // A proxy may add TLS to one listener alone. The other would get the credentials and the
        // messages in the clear.
        if has_tls(given) && !has_tls(scheme) {
            let advice = "give an address that reaches it with TLS as --url, or start the server with --tls-cert";
            let message = format!(
                "{given} has TLS, but this command needs the {scheme}:// listener, which has none"
            );
            return Err(Error::new(
                ErrorKind::Unreachable,
                format!("{message}; {advice}"),
            ));
        }
        let is_local_view = bound.ip().is_unspecified() || bound.ip().is_loopback();
        let given = given
            .parse::<Uri>()
            .ok()
            .filter(|_| is_local_view && !given.starts_with("unix:"));
        Ok(match given.as_ref().and_then(Uri::host) {
            Some(host) => format!("{scheme}://{host}:{}", bound.port()),
            None => format!("{scheme}://{bound}"),
        })
    }

    fn check_same(&self, given: &Value, found: &Value, found_url: &str) -> Result<()> {
        if given["instance"] == found["instance"] {
            return Ok(());
        }
        let message = format!(
            "{} says that it is also at {found_url}, but another server is; if its ports are forwarded, give the \
             other one as --url",
            self.url()
        );
        Err(Error::new(ErrorKind::Unreachable, message))
    }

    fn listeners_at(&self, url: &str) -> Result<Value> {
        json_in(self.http_get(url, LISTENERS)?).ok_or_else(|| {
            Error::new(
                ErrorKind::Io,
                format!("{url} does not seem to be a Tolva server; check --url"),
            )
        })
    }

    pub fn http_get(&self, url: &str, path: &str) -> Result<Body> {
        let mut request = self.agent(url)?.get(format!("{url}{path}"));
        request = match self.login.credentials()? {
            Some(Credentials {
                user: Some(user),
                secret,
            }) => request.header(
                AUTHORIZATION,
                format!(
                    "Basic {}",
                    BASE64_STANDARD.encode(format!("{user}:{secret}"))
                ),
            ),
            Some(Credentials { user: None, secret }) => {
                request.header(AUTHORIZATION, format!("Bearer {secret}"))
            }
            None => request,
        };
        let response = request.call().map_err(|error| {
            let message =
                format!("cannot reach {url}: {error}; start `tolva serve`, or give its --url");
            Error::new(ErrorKind::Unreachable, message)
        })?;
        let (status, body) = (response.status(), response.into_body());
        if status.is_success() {
            return Ok(body);
        }
        let error = &json_in(body).unwrap_or_default()["error"];
        let reason = error["message"]
            .as_str()
            .unwrap_or("it does not seem to be a Tolva server");
        let kind = if matches!(status.as_u16(), 401 | 403) {
            ErrorKind::Forbidden
        } else {
            ErrorKind::Io
        };
        Err(Error::new(
            kind,
            format!("{url} answered {status}: {reason}"),
        ))
    }

    fn agent(&self, url: &str) -> Result<Agent> {
        // A proxy that is set for the internet should not see a broker's data.
        let mut config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_redirects(0);
        if has_tls(url) {
            let roots = tls::authorities(self.login.ca_file.as_deref())?;
            let roots = RootCerts::from(
                roots
                    .iter()
                    .map(|root| Certificate::from_der(root).to_owned()),
            );
            config = config.tls_config(
                TlsConfig::builder()
                    .root_certs(roots)
                    .unversioned_rustls_crypto_provider(tls::provider())
                    .build(),
            );
        }
        Ok(config
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .build()
            .into())
    }
}

/// Takes a URL, or its scheme alone.
fn has_tls(url: &str) -> bool {
    let scheme = url.split_once("://").map_or(url, |(scheme, _)| scheme);
    ["https", "tolvas"]
        .iter()
        .any(|secure| scheme.eq_ignore_ascii_case(secure))
}

fn json_in(mut body: Body) -> Option<Value> {
    serde_json::from_slice(&body.read_to_vec().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use serde_json::json;

    use super::*;

    fn find(given: &str, bound: &str, scheme: &str) -> Result<String> {
        let matches =
            Remote::augment_args(Command::new("tolva")).get_matches_from(["tolva", "--url", given]);
        Remote::from_arg_matches(&matches)
            .unwrap()
            .find(&json!({"urls": [bound]}), scheme)
    }

    #[test]
    fn url_with_tls_never_leads_to_a_listener_without_it() {
        for (given, bound, scheme) in [
            ("HTTPS://broker.example", "tolva://0.0.0.0:7681", "tolva"),
            ("tolvas://broker.example:1", "http://127.0.0.1:7680", "http"),
        ] {
            assert!(
                find(given, bound, scheme)
                    .unwrap_err()
                    .to_string()
                    .contains("which has none")
            );
        }
        assert_eq!(
            find("https://broker.example", "tolvas://0.0.0.0:7681", "tolva").unwrap(),
            "tolvas://broker.example:7681"
        );
        assert_eq!(
            find("http://broker.example", "tolva://0.0.0.0:7681", "tolva").unwrap(),
            "tolva://broker.example:7681"
        );
    }
}
