//! Checks a request's origin, against cross-site requests and DNS rebinding, and authenticates it.

use std::net::IpAddr;

use base64::prelude::*;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};

use crate::model::error::{Error, ErrorKind, Result};
use crate::server::connection_policy::{Caller, ConnectionPolicy};
use crate::server::supervisor::Supervisor;

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// Rejects requests from other sites' pages. A browser adds its saved credentials to such a
/// request, but it also says which page made it.
pub fn check_origin(connection_policy: &ConnectionPolicy, headers: &HeaderMap) -> Result<()> {
    let text = |name| {
        headers
            .get(name)
            .map(|value| value.to_str().unwrap_or("?.?"))
    };
    let is_allowed = |authority: &str| {
        connection_policy
            .allowed_hosts
            .iter()
            .any(|it| name_in(it).eq_ignore_ascii_case(name_in(authority)))
    };
    let refused = |cause: String| {
        Error::new(
            ErrorKind::Forbidden,
            format!("{cause}; if that name belongs to this server, add it with --allow-host"),
        )
    };
    // DNS rebinding: a page can point its own host name at this machine. That gives it no
    // credentials, so the check is needed only on a server with no users.
    if let Some(host) = text(HOST).filter(|host| {
        connection_policy.users.load().is_none() && !is_local(name_in(host)) && !is_allowed(host)
    }) {
        return Err(refused(format!(
            "the request is for the host \"{host:.80}\""
        )));
    }
    let is_own = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, it)| text(HOST).is_some_and(|host| host.eq_ignore_ascii_case(it)))
    };
    let is_trusted = |origin: &str| {
        origin
            .split_once("://")
            .is_some_and(|(_, it)| is_allowed(it))
    };
    match (text(ORIGIN), text(FETCH_SITE)) {
        (Some(origin), _) if !is_own(origin) && !is_trusted(origin) => Err(refused(format!(
            "the request comes from a web page at \"{origin:.80}\""
        ))),
        (None, Some("cross-site" | "same-site")) => Err(refused(
            "the request comes from a web page on another site".to_owned(),
        )),
        _ => Ok(()),
    }
}

fn name_in(authority: &str) -> &str {
    match authority.strip_prefix('[') {
        Some(rest) => rest
            .split_once(']')
            .map_or(authority, |(address, _)| address),
        None => authority
            .split_once(':')
            .map_or(authority, |(name, _)| name),
    }
}

/// Whether `name` is an IP address, or a name that public DNS cannot resolve.
fn is_local(name: &str) -> bool {
    name.parse::<IpAddr>().is_ok()
        || !name.contains('.')
        || name.to_ascii_lowercase().ends_with(".localhost")
}

/// Basic credentials are a name and a secret, and a Bearer token is the secret alone.
pub async fn identify(supervisor: &Supervisor, headers: &HeaderMap) -> Result<Caller> {
    let given = headers.get(AUTHORIZATION).and_then(|value| {
        str::from_utf8(value.as_bytes())
            .ok()?
            .trim()
            .split_once(' ')
    });
    match given.map(|(scheme, token)| (scheme, token.trim_start())) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            supervisor.log_in(Some((None, token.as_bytes()))).await
        }
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("basic") => {
            let decoded = BASE64_STANDARD
                .decode(token)
                .ok()
                .and_then(|it| String::from_utf8(it).ok())
                .unwrap_or_default();
            let (name, secret) = decoded.split_once(':').unwrap_or_default();
            supervisor
                .log_in(Some((Some(name), secret.as_bytes())))
                .await
        }
        _ => supervisor.log_in(None).await,
    }
}
