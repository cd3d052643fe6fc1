//! Connects to a server. Its HTTP URL and its native URL both work for every command, because the
//! server lists its other listeners.

use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::*;
use serde_json::Value;
use ureq::http::header::AUTHORIZATION;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::config::login::Login;
use super::output::exit;
use super::output::{json_line, print};
use crate::client::{Client, ClientBuilder, Credentials, Group, ServerUrl};
use crate::{Error, ErrorKind, Result, text, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const LISTENERS: &str = "/v1/listeners";

#[derive(clap::Args)]
pub struct Remote {
    #[command(flatten)]
    pub login: Login,

    /// Print JSON, one value per line
    #[arg(long, global = true, display_order = 901)]
    pub json: bool,
}

// What a command consumes from.
#[derive(clap::Args)]
pub struct QueueOrGroup {
    /// The queue, or the topic when you use --group
    pub queue: String,

    /// The consumer group, if you named a topic
    #[arg(short, long)]
    pub group: Option<String>,
}

impl QueueOrGroup {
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
    pub fn url(&self) -> Result<&ServerUrl> {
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

    /// Connects, and returns the client with the native URL that it used.
    fn reach(
        &self,
        adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Result<(Client, ServerUrl)> {
        let given = self.url()?;
        if !is_http(given) {
            let client = adjust(self.login.client_of(given)?).connect()?;
            return Ok((client, given.clone()));
        }
        let listeners = self.json_at(given, LISTENERS)?;
        let native = self.find(&listeners, "tolva")?;
        let client = adjust(self.login.client_of(&native)?).connect()?;
        let found = client.call("GET", LISTENERS, &Value::Null)?;
        self.check_same(&listeners, &found, &native)?;
        Ok((client, native))
    }

    pub fn native_url(&self) -> Result<ServerUrl> {
        self.reach(|client| client).map(|(_, url)| url)
    }

    pub fn http_url(&self) -> Result<ServerUrl> {
        let given = self.url()?;
        if is_http(given) {
            return Ok(given.clone());
        }
        let listeners = self.connect()?.call("GET", LISTENERS, &Value::Null)?;
        let http = self.find(&listeners, "http")?;
        let found = self
            .json_at(&http, LISTENERS)
            .map_err(|error| match error.kind() {
                // A socket path has no host name, and a certificate rarely covers the bound IP
                // address.
                ErrorKind::Unreachable if given.host().is_none() && http.has_tls() => {
                    let advice =
                        "as https://HOST:PORT, with a host name that is in its certificate";
                    Error::new(error.kind(), format!("{error} {advice}"))
                }
                _ => error,
            })?;
        self.check_same(&listeners, &found, &http).map(|()| http)
    }

    /// Asks the server at the given URL, in that URL's protocol.
    #[cfg(feature = "cluster")]
    pub fn get(&self, path: &str) -> Result<Value> {
        match self.url()? {
            url if is_http(url) => self.json_at(url, path),
            _ => self.connect()?.call("GET", path, &Value::Null),
        }
    }

    /// Prints the result as JSON or as text.
    pub fn report(&self, json: &Value, text: impl FnOnce() -> String) -> Result<()> {
        print(if self.json { json_line(json) } else { text() })
    }

    /// Finds the server's listener for `scheme`, with or without TLS, at an address that works from
    /// here.
    fn find(&self, listeners: &Value, scheme: &str) -> Result<ServerUrl> {
        let given = self.url()?;
        let mut found = listeners["urls"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|url| url.as_str()?.parse::<ServerUrl>().ok())
            .find(|url| url.scheme().trim_end_matches('s') == scheme)
            .ok_or_else(|| {
                let message = format!("{given} has no {scheme}:// listener");
                Error::new(ErrorKind::Unsupported, message)
            })?;
        // A proxy may add TLS to only one listener. Using the other would send credentials and
        // messages unencrypted.
        if given.has_tls() && !found.has_tls() {
            let message = format!(
                "{given} uses TLS, but this command needs the {scheme}:// listener, which does not \
                 use TLS; set --url to a TLS address of that listener, or start the server with \
                 --tls-cert"
            );
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        // A wildcard or loopback address works only on the server's own machine.
        let bound = found.host().and_then(|host| host.parse::<IpAddr>().ok());
        if bound.is_some_and(|ip| ip.is_unspecified() || ip.is_loopback()) {
            found.set_host_from(given)?;
        }
        Ok(found)
    }

    fn check_same(&self, given: &Value, found: &Value, found_url: &ServerUrl) -> Result<()> {
        if given["instance"] == found["instance"] {
            return Ok(());
        }
        let message = format!(
            "{} reports that it also listens at {found_url}, but a different server answers there; \
             if the ports are forwarded, set --url to the forwarded address of that listener",
            self.url()?
        );
        Err(Error::new(ErrorKind::Unreachable, message))
    }

    fn json_at(&self, url: &ServerUrl, path: &str) -> Result<Value> {
        json_in(self.http_get(url, path)?).ok_or_else(|| {
            Error::new(
                ErrorKind::Io,
                format!("{url} does not seem to be a Tolva server; check --url"),
            )
        })
    }

    pub fn http_get(&self, url: &ServerUrl, path: &str) -> Result<Body> {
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
            let advice = match error {
                ureq::Error::Protocol(_) if !url.has_tls() => {
                    "check the port, and use https:// if the server requires TLS"
                }
                _ => "start `tolva serve`, or give its --url",
            };
            let message = format!("cannot reach {url}: {error}; {advice}");
            Error::new(ErrorKind::Unreachable, message)
        })?;
        let status = response.status();
        let body = response.into_body();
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

    fn client_cert(&self) -> Result<Option<ClientCert>> {
        let Some((chain, key)) = self.login.certificate() else {
            return Ok(None);
        };
        let chain = tls::read_certificates(chain)?;
        let chain = Vec::from_iter(chain.iter().map(|it| Certificate::from_der(it).to_owned()));
        let pem = text::read_file(key).map_err(|error| super::cannot("read", key, error))?;
        let unusable = |error| Error::invalid(format!("cannot use {}: {error}", key.display()));
        let key = PrivateKey::from_pem(pem.as_bytes()).map_err(unusable)?;
        Ok(Some(ClientCert::new_with_certs(&chain, key)))
    }

    fn agent(&self, url: &ServerUrl) -> Result<Agent> {
        // Ignore proxy variables, so that a proxy for the internet never sees a broker's data.
        let mut config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_redirects(0);
        if url.has_tls() {
            let roots = tls::authorities(self.login.ca_file.as_deref())?;
            let roots = RootCerts::from(
                roots
                    .iter()
                    .map(|root| Certificate::from_der(root).to_owned()),
            );
            config = config.tls_config(
                TlsConfig::builder()
                    .root_certs(roots)
                    .client_cert(self.client_cert()?)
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

fn is_http(url: &ServerUrl) -> bool {
    matches!(url.scheme(), "http" | "https")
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
            .map(|url| url.to_string())
    }

    #[test]
    fn listener_on_a_local_address_is_reached_at_the_given_host() {
        for (given, bound, found) in [
            ("box", "http://0.0.0.0:7680", "http://box:7680"),
            ("[fd00::1]:1", "http://[::]:7680", "http://[fd00::1]:7680"),
            ("box", "http://192.0.2.1:7680", "http://192.0.2.1:7680"),
            ("unix:t.sock", "http://[::1]:7680", "http://[::1]:7680"),
        ] {
            assert_eq!(find(given, bound, "http").unwrap(), found);
        }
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
                    .contains("which does not use TLS")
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
