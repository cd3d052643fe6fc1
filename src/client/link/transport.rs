//! A connected socket, and the TLS session over it if there is one. One thread reads it while
//! another writes.

use std::io::{self, Read};
use std::time::Duration;

use socket2::Socket;

use super::ClientSettings;
use crate::client::address::Address;

pub struct Transport {
    pub socket: Socket,
    #[cfg(feature = "tls")]
    tls: Option<secure::Session>,
}

#[cfg(not(feature = "tls"))]
impl Transport {
    fn secure(_: Socket, _: &str, _: &ClientSettings) -> io::Result<Self> {
        Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "this program was built without the `tls` feature of tolva",
        ))
    }
}

impl Transport {
    /// TLS errors have the kind `InvalidData`.
    pub fn open(
        address: &Address,
        settings: &ClientSettings,
        timeout: Duration,
    ) -> io::Result<Self> {
        let socket = address.connect(timeout)?;
        socket.set_read_timeout(Some(timeout))?;
        match address {
            Address::Tcp {
                host,
                is_secure: true,
                ..
            } => Self::secure(socket, host, settings),
            _ => Ok(Self {
                socket,
                #[cfg(feature = "tls")]
                tls: None,
            }),
        }
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.read(&self.socket, buffer);
        }
        (&self.socket).read(buffer)
    }

    /// Encrypts frames in place if there is TLS. They must be sent in the order of these calls.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables, clippy::ptr_arg))]
    pub fn encrypt(&self, frames: &mut Vec<u8>) {
        #[cfg(feature = "tls")]
        self.tls.iter().for_each(|tls| tls.encrypt(frames));
    }
}

#[cfg(feature = "tls")]
mod secure {
    use std::io::{self, Read, Write};
    use std::sync::Mutex;

    use rustls::ClientConnection;
    use socket2::Socket;

    use super::{ClientSettings, Transport};
    use crate::blocking::lock;

    const RECORDS_BYTES: usize = 128 << 10;

    pub struct Session {
        connection: Mutex<ClientConnection>,
        /// Only the reader thread locks this, so it can hold the lock while it waits for the
        /// socket.
        records: Mutex<Records>,
    }

    struct Records {
        buffer: Box<[u8]>,
        unread: std::ops::Range<usize>,
    }

    fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, error)
    }

    impl Transport {
        /// The CAs are read each time, so that they can be replaced under a running client.
        pub(super) fn secure(
            socket: Socket,
            host: &str,
            settings: &ClientSettings,
        ) -> io::Result<Self> {
            let config = crate::tls::client_config(
                settings.ca_file.as_deref(),
                settings.certificate.as_ref(),
            )
            .map_err(invalid)?;
            let mut connection =
                ClientConnection::new(config.into(), host.to_owned().try_into().map_err(invalid)?)
                    .map_err(invalid)?;
            connection.set_buffer_limit(None);
            while connection.is_handshaking() {
                connection.complete_io(&mut &socket)?;
            }
            let records = Records {
                buffer: vec![0; RECORDS_BYTES].into(),
                unread: 0..0,
            }
            .into();
            Ok(Self {
                socket,
                tls: Some(Session {
                    connection: connection.into(),
                    records,
                }),
            })
        }
    }

    impl Session {
        pub fn read(&self, mut socket: &Socket, out: &mut [u8]) -> io::Result<usize> {
            let Records { buffer, unread } = &mut *lock(&self.records);
            let mut filled = 0;
            loop {
                let mut connection = lock(&self.connection);
                match connection.reader().read(&mut out[filled..]) {
                    Ok(0) => return Ok(filled),
                    Ok(length) => filled += length,
                    Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                    Err(_) if unread.start < unread.end => {
                        unread.start += connection.read_tls(&mut &buffer[unread.clone()])?;
                        connection.process_new_packets().map_err(invalid)?;
                    }
                    Err(_) if filled > 0 => return Ok(filled),
                    Err(_) => {
                        drop(connection);
                        *unread = 0..socket.read(buffer)?;
                        if unread.end == 0 {
                            return Ok(0);
                        }
                    }
                }
                if filled == out.len() {
                    return Ok(filled);
                }
            }
        }

        pub fn encrypt(&self, frames: &mut Vec<u8>) {
            let mut connection = lock(&self.connection);
            connection
                .writer()
                .write_all(frames)
                .expect("the session's buffer has no limit");
            frames.clear();
            while connection.wants_write() {
                connection
                    .write_tls(frames)
                    .expect("a vector takes everything");
            }
        }
    }
}
