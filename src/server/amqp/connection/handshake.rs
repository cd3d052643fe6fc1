//! The handshake: from the protocol header to `connection.open-ok`.

use std::time::Duration;

use bytes::BufMut;
use futures_util::AsyncWriteExt;

use super::input::Input;
use crate::model::error::ErrorKind;
use crate::model::header::HeaderValue;
use crate::model::limits;
use crate::runtime::net::Stream;
use crate::server::amqp::fault::{Code, Fault};
use crate::server::amqp::wire::fields::{Fields, Put, Table, find};
use crate::server::amqp::wire::frame;
use crate::server::amqp::wire::frame::{Frame, Framer, Kind};
use crate::server::amqp::wire::method::{Method, id};
use crate::server::connection_policy::{Caller, ConnectionPermit, plain_credentials};
use crate::server::supervisor::Supervisor;

/// Clients choose features by `version`, so it is that of the RabbitMQ which Tolva is compared with.
pub const RABBITMQ_VERSION: &str = "4.2.5";
const MAX_CHANNELS: u16 = 2047;
const HEARTBEAT_SECS: u16 = 60;
/// The client's properties that operators are shown, and how much of each.
const SHOWN_PROPERTIES: [&str; 4] = ["connection_name", "platform", "product", "version"];
const SHOWN_BYTES: usize = 128;
const CAPABILITIES: [&str; 9] = [
    "consumer_priorities",
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];
pub const FRAMER: Framer = Framer {
    channel: 0,
    max_bytes: frame::MIN_BYTES,
};

/// What the handshake has negotiated.
pub struct Negotiated {
    pub caller: Caller,
    /// The name that the client logged in with, even on a server with no users.
    pub user: String,
    pub namespace: String,
    pub client_properties: Vec<(&'static str, String)>,
    pub max_channel: u16,
    pub max_frame_bytes: usize,
    pub heartbeat: Option<Duration>,
    pub supports_cancel_notify: bool,
    pub supports_blocked: bool,
    /// Whether `basic.qos` also changes consumers that are running. Celery expects that, and other
    /// clients expect the opposite, as in RabbitMQ.
    pub has_live_prefetch: bool,
}

pub struct Handshake<'a> {
    pub supervisor: &'a Supervisor,
    pub stream: Stream,
    pub input: &'a mut Input,
}

/// With no fault, the connection is closed without a reply.
type Step<T> = Result<T, Option<Fault>>;

impl Handshake<'_> {
    pub async fn run(mut self, permit: &ConnectionPermit) -> Step<Negotiated> {
        let has_certificate = self.supervisor.peer.certificate().is_some();
        self.send(id::START, |out| put_start(has_certificate, out))
            .await?;
        let frame = self.next().await?;
        let Method::StartOk {
            properties,
            mechanism,
            response,
        } = parse(&frame)?
        else {
            return Err(unexpected_frame(&frame));
        };
        let can = |name| match find(&properties, "capabilities") {
            Some(HeaderValue::Table(capabilities)) => {
                find(capabilities, name) == Some(&true.into())
            }
            _ => false,
        };
        let name = find(&properties, "connection_name").or(find(&properties, "product"));
        let name = name.and_then(HeaderValue::as_str).unwrap_or_default();
        self.supervisor.activity.note_client_name(name);
        let login = match mechanism {
            "EXTERNAL" if has_certificate => None,
            _ => Some(credentials(mechanism, response).map_err(|it| it.answering(id::START_OK))?),
        };
        let given = (login.as_ref()).map(|(user, secret)| (Some(user.as_str()), secret.as_slice()));
        let caller = self.supervisor.log_in(given).await;
        let caller =
            caller.map_err(|error| can("authentication_failure_close").then(|| error.into()))?;

        let of_certificate = || Some(caller.0.as_ref()?.rights.user.clone());
        let user = login
            .map(|(user, _)| user)
            .or_else(of_certificate)
            .unwrap_or_default();

        let put_tune = |out: &mut Vec<u8>| {
            out.put_u16(MAX_CHANNELS);
            out.put_u32(frame::MAX_BYTES as u32);
            out.put_u16(HEARTBEAT_SECS);
        };
        self.send(id::TUNE, put_tune).await?;
        let frame = self.next().await?;
        let Method::TuneOk {
            channel_max,
            frame_max,
            heartbeat_secs,
        } = parse(&frame)?
        else {
            return Err(unexpected_frame(&frame));
        };
        let max_channel =
            negotiate("channel_max", channel_max.into(), 1, MAX_CHANNELS.into())? as u16;
        let max_frame_bytes = negotiate(
            "frame_max",
            frame_max as usize,
            frame::MIN_BYTES,
            frame::MAX_BYTES,
        )?;

        let frame = self.next().await?;
        let Method::Open { virtual_host } = parse(&frame)? else {
            return Err(unexpected_frame(&frame));
        };
        let namespace = limits::canonical_namespace(virtual_host);
        let entry = permit
            .check()
            .and_then(|()| limits::check_printable("virtual host", namespace));
        let entry = entry.and_then(|()| {
            caller
                .handle(&self.supervisor.context.broker)
                .within(namespace)
                .access()
                .require_entry()
        });
        entry.map_err(|error| {
            let code = match error.kind() {
                // After this code, Celery tries its next address. After the other, it does not.
                ErrorKind::NotPrimary => Code::ConnectionForced,
                _ => Code::NotAllowed,
            };
            code.because(error.to_string()).answering(id::OPEN)
        })?;
        self.send(id::answer_to(id::OPEN), |out| out.put_short(""))
            .await?;
        self.input.max_frame_bytes = max_frame_bytes;
        Ok(Negotiated {
            caller,
            user,
            namespace: namespace.to_owned(),
            client_properties: Vec::from_iter(SHOWN_PROPERTIES.into_iter().filter_map(|name| {
                let text = find(&properties, name)?.as_str()?;
                Some((
                    name,
                    text[..text.floor_char_boundary(SHOWN_BYTES)].to_owned(),
                ))
            })),
            max_channel,
            max_frame_bytes,
            heartbeat: (heartbeat_secs > 0).then(|| Duration::from_secs(heartbeat_secs.into())),
            supports_cancel_notify: can("consumer_cancel_notify"),
            supports_blocked: can("connection.blocked"),
            has_live_prefetch: find(&properties, "product").and_then(HeaderValue::as_str)
                == Some("py-amqp"),
        })
    }

    async fn send(&mut self, method: u32, put_arguments: impl FnOnce(&mut Vec<u8>)) -> Step<()> {
        let mut out = Vec::new();
        FRAMER.method(&mut out, method, put_arguments);
        self.stream
            .write_all(&out)
            .await
            .and(self.stream.flush().await)
            .map_err(|_| None)
    }

    async fn next(&mut self) -> Step<Frame> {
        loop {
            match self.input.next().map_err(Fault::from)? {
                Some(Frame {
                    kind: Kind::Heartbeat,
                    ..
                }) => {}
                Some(
                    frame @ Frame {
                        kind: Kind::Method,
                        channel: 0,
                        ..
                    },
                ) => return Ok(frame),
                Some(frame) => return Err(unexpected_frame(&frame)),
                None if self.input.read().await => {}
                None => return Err(None),
            }
        }
    }
}

fn parse(frame: &Frame) -> Step<Method<'_>> {
    Method::parse(&frame.payload).map_err(|what| Some(Fault::from(what).answering(frame.method())))
}

fn unexpected_frame(frame: &Frame) -> Option<Fault> {
    Some(
        Code::CommandInvalid
            .because("the connection is not open yet")
            .answering(frame.method()),
    )
}

/// 0 takes the server's limit.
fn negotiate(what: &str, asked: usize, least: usize, most: usize) -> Step<usize> {
    let agreed = if asked == 0 { most } else { asked };
    let checked = limits::check_range(what, agreed as u64, least as u64, most as u64);
    checked.map(|()| agreed).map_err(|error| {
        Some(
            Code::NotAllowed
                .because(error.to_string())
                .answering(id::TUNE_OK),
        )
    })
}

fn put_start(has_certificate: bool, out: &mut Vec<u8>) {
    let capabilities: Table = CAPABILITIES
        .map(|name| (name.to_owned(), true.into()))
        .into();
    let properties = [
        ("product", "Tolva".into()),
        ("version", RABBITMQ_VERSION.into()),
        ("tolva_version", env!("CARGO_PKG_VERSION").into()),
        ("capabilities", HeaderValue::Table(capabilities)),
    ];
    out.extend([0, 9]);
    out.put_long(|out| {
        properties
            .into_iter()
            .for_each(|(name, it)| out.put_entry(&(name.into(), it), &mut &[][..]))
    });
    let external = if has_certificate { " EXTERNAL" } else { "" };
    out.put_long(|out| out.extend(format!("PLAIN AMQPLAIN{external}").bytes()));
    out.put_long(|out| out.extend(b"en_US"));
}

fn credentials(mechanism: &str, response: &[u8]) -> Result<(String, Vec<u8>), Fault> {
    let table;
    let (user, secret) = match mechanism {
        "PLAIN" => plain_credentials(response).unzip(),
        "AMQPLAIN" => {
            table = Fields::new(response).entries(&mut Vec::new())?;
            (
                find(&table, "LOGIN").and_then(HeaderValue::as_bytes),
                find(&table, "PASSWORD").and_then(HeaderValue::as_bytes),
            )
        }
        _ => {
            return Err(Code::CommandInvalid.because(format!(
                "the mechanism '{mechanism}' is not supported; use PLAIN or AMQPLAIN"
            )));
        }
    };
    let owned = |(user, secret): (&[u8], &[u8])| {
        (String::from_utf8_lossy(user).into_owned(), secret.to_vec())
    };
    user.zip(secret)
        .map(owned)
        .ok_or_else(|| Code::AccessRefused.because("the login contains no user name and password"))
}
