//! Connects to a server, or finds the primary among the nodes of a cluster.
//!
//! With several addresses, the client asks each node in turn to refuse it unless that is the primary.
//! A node holds its answer while a failover is under way. Only if the client cannot reach the primary
//! itself does it let a standby relay it.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Link;
use super::reader::FrameReader;
use super::state::Negotiated;
use super::transport::Transport;
use super::writer::FlushMode;
use crate::client::address::Address;
use crate::model::codec::{Codec, Reader};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::time::to_ms;
use crate::wire::{self, MISSED_HEARTBEATS, Operation, Reply, Request};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// When there are other nodes to try, one that is silent for this long is given up.
const NODE_SILENCE: Duration = Duration::from_millis(900);
/// Calls wait no longer than this for a cluster that answers and has no primary.
const NO_PRIMARY_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

pub fn unreachable(address: &Address, cause: &io::Error) -> Error {
    let advice = match cause.kind() {
        io::ErrorKind::InvalidData if cause.to_string().contains("CaUsedAsEndEntity") => {
            "the server's certificate is marked as a CA certificate; create one with \
             basicConstraints=CA:FALSE"
        }
        io::ErrorKind::InvalidData => {
            "check that the server uses TLS, and that its certificate is valid for that host name \
             and is signed by a trusted CA; to trust another CA, give its file with --ca-file or \
             ClientBuilder::ca_file"
        }
        _ => "check that `tolva serve` is running at that address",
    };
    let message = format!("cannot reach {address}: {cause}; {advice}");
    Error::new(ErrorKind::Unreachable, message)
}

fn is_refused_login(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unauthenticated | ErrorKind::Forbidden
    )
}

impl Link {
    /// Tries the address at `lost` last. Fails only once the client is closed.
    pub(super) fn reconnect(&self, lost: usize, mut cause: Error) -> Result<FrameReader> {
        let lost_at = Instant::now();
        let mut pause = FIRST_RETRY;
        while !self.state().is_closed() {
            if pause == FIRST_RETRY {
                tracing::warn!(%cause, "the connection was lost; reconnecting");
            }
            let patience = match cause.kind() {
                ErrorKind::NotPrimary => self.settings.patience.min(NO_PRIMARY_PATIENCE),
                _ => self.settings.patience,
            };
            if lost_at.elapsed() >= patience {
                let in_doubt = Error::new(ErrorKind::Unreachable, cause.to_string());
                self.state().give_up(&in_doubt);
            }
            // Jitter keeps the clients of a restarted server from all reconnecting at once.
            std::thread::sleep(
                pause.mul_f64(0.5 + (crate::model::random_u64() % 512) as f64 / 1024.0),
            );
            pause = SLOWEST_RETRY.min(pause * 2);
            match self.connect_to_any(lost + 1) {
                Ok(frames) => return Ok(frames),
                // Waiting would not help, so fail the pending calls now. The client keeps
                // reconnecting.
                Err(error) if is_refused_login(&error) => self.state().give_up(&error),
                Err(error) => cause = error,
            }
        }
        Err(cause)
    }

    /// Tries each address once, from the one at `first`.
    pub(super) fn connect_to_any(&self, first: usize) -> Result<FrameReader> {
        let count = self.addresses.len();
        if count == 1 {
            return self.connect(0, 0);
        }
        let mut standbys = Vec::new();
        let mut errors = Vec::new();
        for place in (first..first + count).map(|it| it % count) {
            match self.connect(place, wire::WANTS_KEEPALIVES | wire::WANTS_PRIMARY) {
                Err(error) if error.kind() == ErrorKind::NotPrimary => standbys.push(place),
                Err(error) if !is_refused_login(&error) => errors.push(error),
                outcome => return outcome,
            }
        }
        for place in standbys {
            match self.connect(place, wire::WANTS_KEEPALIVES) {
                Err(error) => errors.push(error),
                connected => return connected,
            }
        }
        // A node that answers says more than one that does not.
        let is_answer = |error: &Error| error.kind() != ErrorKind::Unreachable;
        Err((errors.into_iter().max_by_key(is_answer)).expect("each address has given one"))
    }

    fn hello(&self, flags: u8) -> Vec<u8> {
        let settings = &self.settings;
        let request = Request::Hello {
            version: wire::VERSION,
            heartbeat_ms: to_ms(settings.heartbeat),
            namespace: settings.namespace.clone(),
            shard: settings.shard,
        };
        let credentials = settings.credentials.clone();
        let credentials = credentials.map(|it| (it.user.unwrap_or_default(), it.secret));
        let mut hello = wire::MAGIC.to_vec();
        request.put_frame_with(0, &mut hello, |out| {
            (credentials.unwrap_or_default(), flags).put(out);
            settings.name.put(out);
        });
        hello
    }

    fn connect(&self, place: usize, flags: u8) -> Result<FrameReader> {
        let address = &self.addresses[place];
        let lost = |error: io::Error| unreachable(address, &error);
        let timeout = match flags & wire::WANTS_KEEPALIVES {
            0 => CONNECT_TIMEOUT,
            _ => NODE_SILENCE,
        };
        let transport = Transport::open(address, &self.settings, timeout);
        let transport = Arc::new(transport.map_err(lost)?);
        let mut hello = self.hello(flags);
        transport.encrypt(&mut hello);
        (&transport.socket).write_all(&hello).map_err(lost)?;

        let mut frames = FrameReader::new(place, transport.clone());
        let (negotiated, silence) = read_welcome(address, &mut frames)?;
        (transport.socket.set_read_timeout(Some(silence))).map_err(lost)?;
        let mut state = self.state();
        state.connect(transport, negotiated)?;
        self.flush(state, FlushMode::NonBlocking);
        Ok(frames)
    }
}

/// Also returns how long the server may be silent.
fn read_welcome(address: &Address, frames: &mut FrameReader) -> Result<(Negotiated, Duration)> {
    let wrong_protocol = || {
        let advice = "use the native address (port 7681 by default), not that of another protocol";
        let message = format!("{address} does not speak Tolva's native protocol; {advice}");
        Error::new(ErrorKind::Unsupported, message)
    };
    let unanswered = |error: io::Error| match (address, unreachable(address, &error)) {
        (Address::Tcp { is_secure, .. }, lost) if !is_secure => {
            let message = format!("{lost}, and use tolvas:// if the server requires TLS");
            Error::new(ErrorKind::Unreachable, message)
        }
        (_, lost) => lost,
    };
    loop {
        let Some((head, rest)) = frames.take().map_err(|_| wrong_protocol())? else {
            frames.read().map_err(unanswered)?;
            continue;
        };
        match head.operation {
            Some(Reply::Welcome {
                version: wire::VERSION,
                heartbeat_ms,
                window_bytes,
            }) => {
                let negotiated = Negotiated {
                    heartbeat: Duration::from_millis(heartbeat_ms.max(1)),
                    window_bytes: window_bytes as usize,
                };
                let silence = negotiated.heartbeat.saturating_mul(MISSED_HEARTBEATS);
                let silence = match Reader(&rest).get() {
                    Ok(keepalive_ms) => NODE_SILENCE.max(Duration::from_millis(keepalive_ms)),
                    Err(_) => silence,
                };
                return Ok((negotiated, silence));
            }
            Some(Reply::Heartbeat) => {}
            Some(Reply::Failed { error }) => return Err(error),
            _ => return Err(wrong_protocol()),
        }
    }
}
