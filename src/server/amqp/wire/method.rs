//! The methods that a client sends, and the ids of those that the server does.

use super::fields::{Fields, Table};
use crate::model::codec::{Decoded, Malformed};

/// A class in the high half, and a method of it in the low. With one exception, the answer to a
/// method has the next number.
pub mod id {
    macro_rules! ids {
        ($($class:literal { $($name:ident = $method:literal)+ })+) => {
            $($(pub const $name: u32 = $class << 16 | $method;)+)+
        };
    }

    ids! {
        10 { START = 10 START_OK = 11 TUNE = 30 TUNE_OK = 31 OPEN = 40 CLOSE = 50 CLOSE_OK = 51 BLOCKED = 60 UNBLOCKED = 61 UPDATE_SECRET = 70 UPDATE_SECRET_OK = 71 }
        20 { CHANNEL_OPEN = 10 FLOW = 20 CHANNEL_CLOSE = 40 CHANNEL_CLOSE_OK = 41 }
        30 { ACCESS_REQUEST = 10 }
        40 { EXCHANGE_DECLARE = 10 EXCHANGE_DELETE = 20 EXCHANGE_BIND = 30 EXCHANGE_UNBIND = 40 EXCHANGE_UNBIND_OK = 51 }
        50 { QUEUE_DECLARE = 10 QUEUE_BIND = 20 QUEUE_PURGE = 30 QUEUE_DELETE = 40 QUEUE_UNBIND = 50 }
        60 { QOS = 10 CONSUME = 20 CANCEL = 30 CANCEL_OK = 31 PUBLISH = 40 RETURN = 50 DELIVER = 60 GET = 70 GET_OK = 71 }
        60 { GET_EMPTY = 72 ACK = 80 REJECT = 90 RECOVER_ASYNC = 100 RECOVER = 110 NACK = 120 }
        85 { CONFIRM_SELECT = 10 }
        90 { TX_SELECT = 10 TX_COMMIT = 20 TX_ROLLBACK = 30 }
    }

    pub fn answer_to(method: u32) -> u32 {
        if method == EXCHANGE_UNBIND {
            EXCHANGE_UNBIND_OK
        } else {
            method + 1
        }
    }
}

#[derive(Debug)]
pub enum Method<'a> {
    StartOk {
        properties: Table,
        mechanism: &'a str,
        response: &'a [u8],
    },
    TuneOk {
        channel_max: u16,
        frame_max: u32,
        heartbeat_secs: u16,
    },
    Open {
        virtual_host: &'a str,
    },
    Close,
    CloseOk,
    ChannelOpen,
    ChannelClose,
    ChannelCloseOk,
    Publish {
        exchange: &'a str,
        routing_key: &'a str,
        is_mandatory: bool,
        is_immediate: bool,
    },
    Settle(Settle),
    Call {
        call: Call<'a>,
        wants_answer: bool,
    },
    Unknown,
}

/// A method on an open channel that has an answer.
#[derive(Debug)]
pub enum Call<'a> {
    Flow {
        is_active: bool,
    },
    AccessRequest,
    DeclareExchange {
        declared: Declared<'a>,
        kind: &'a str,
        is_internal: bool,
    },
    DeleteExchange {
        name: &'a str,
        if_unused: bool,
    },
    DeclareQueue {
        declared: Declared<'a>,
        is_exclusive: bool,
    },
    PurgeQueue {
        name: &'a str,
    },
    DeleteQueue {
        name: &'a str,
        if_unused: bool,
        if_empty: bool,
    },
    Bind(Bind<'a>),
    Qos {
        prefetch_size: u32,
        prefetch: u16,
        is_global: bool,
    },
    Consume(Consume<'a>),
    Cancel {
        tag: &'a [u8],
    },
    Get {
        queue: &'a str,
        needs_ack: bool,
    },
    Recover {
        requeues: bool,
    },
    SelectConfirms,
    SelectTransactions,
    Commit,
    Rollback,
    /// The answer that some clients give when they are told that a consumer is cancelled.
    Nothing,
}

#[derive(Debug)]
pub struct Declared<'a> {
    pub name: &'a str,
    pub is_passive: bool,
    pub is_durable: bool,
    pub is_auto_delete: bool,
    pub arguments: Table,
}

#[derive(Debug)]
pub struct Bind<'a> {
    pub source: &'a str,
    pub destination: &'a str,
    pub routing_key: &'a str,
    pub arguments: Table,
    pub is_to_queue: bool,
    pub is_undone: bool,
}

#[derive(Debug)]
pub struct Consume<'a> {
    pub queue: &'a str,
    pub tag: &'a [u8],
    pub needs_ack: bool,
    pub is_exclusive: bool,
    pub arguments: Table,
    /// Whether an argument is a timestamp, which only `x-stream-offset` may be.
    pub is_offset_a_time: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Settle {
    pub tag: u64,
    /// It is for every delivery up to the tag, or for all of them if that is 0.
    pub is_cumulative: bool,
    pub action: SettleAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettleAction {
    Ack,
    Requeue,
    Reject,
}

impl<'a> Method<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Decoded<Self> {
        let mut it = Fields::new(payload);
        let failed = |requeues| {
            if requeues {
                SettleAction::Requeue
            } else {
                SettleAction::Reject
            }
        };
        let method = match it.u32()? {
            id::PUBLISH => {
                let _ = it.u16()?;
                let exchange = it.name()?;
                let routing_key = it.name()?;
                let [is_mandatory, is_immediate] = it.bits()?;
                Self::Publish {
                    exchange,
                    routing_key,
                    is_mandatory,
                    is_immediate,
                }
            }
            id::ACK => Self::Settle(Settle {
                tag: it.u64()?,
                is_cumulative: it.u8()? & 1 == 1,
                action: SettleAction::Ack,
            }),
            id::REJECT => Self::Settle(Settle {
                tag: it.u64()?,
                is_cumulative: false,
                action: failed(it.u8()? & 1 == 1),
            }),
            id::NACK => {
                let tag = it.u64()?;
                let [is_cumulative, requeues] = it.bits()?;
                Self::Settle(Settle {
                    tag,
                    is_cumulative,
                    action: failed(requeues),
                })
            }
            id::START_OK => {
                let properties = it.table()?;
                let mechanism = it.name()?;
                let response = it.long()?;
                let _locale = it.short()?;
                Self::StartOk {
                    properties,
                    mechanism,
                    response,
                }
            }
            id::TUNE_OK => Self::TuneOk {
                channel_max: it.u16()?,
                frame_max: it.u32()?,
                heartbeat_secs: it.u16()?,
            },
            id::OPEN => {
                return Ok(Self::Open {
                    virtual_host: it.name()?,
                });
            }
            id::CLOSE => return Ok(Self::Close),
            id::CLOSE_OK => Self::CloseOk,
            id::CHANNEL_OPEN => return Ok(Self::ChannelOpen),
            id::CHANNEL_CLOSE => return Ok(Self::ChannelClose),
            id::CHANNEL_CLOSE_OK => Self::ChannelCloseOk,
            id => match Call::parse(id, &mut it)? {
                Some((call, is_silent)) => Self::Call {
                    call,
                    wants_answer: !is_silent,
                },
                None => return Ok(Self::Unknown),
            },
        };
        if it.rest().is_empty() {
            Ok(method)
        } else {
            Err(Malformed(
                "there is unexpected data after a method's arguments",
            ))
        }
    }
}

impl<'a> Call<'a> {
    /// Also says whether the client wants no answer.
    fn parse(method: u32, it: &mut Fields<'a>) -> Decoded<Option<(Self, bool)>> {
        let ticket_and_name = |it: &mut Fields<'a>| it.u16().and_then(|_| it.name());
        Ok(Some(match method {
            id::FLOW => (
                Self::Flow {
                    is_active: it.u8()? & 1 == 1,
                },
                false,
            ),
            id::ACCESS_REQUEST => (it.short().and(it.u8()).map(|_| Self::AccessRequest)?, false),
            id::EXCHANGE_DECLARE => {
                let name = ticket_and_name(it)?;
                let kind = it.name()?;
                let [
                    is_passive,
                    is_durable,
                    is_auto_delete,
                    is_internal,
                    is_silent,
                ] = it.bits()?;
                let declared = Declared {
                    name,
                    is_passive,
                    is_durable,
                    is_auto_delete,
                    arguments: it.table()?,
                };
                (
                    Self::DeclareExchange {
                        declared,
                        kind,
                        is_internal,
                    },
                    is_silent,
                )
            }
            id::EXCHANGE_DELETE => {
                let name = ticket_and_name(it)?;
                let [if_unused, is_silent] = it.bits()?;
                (Self::DeleteExchange { name, if_unused }, is_silent)
            }
            id::QUEUE_DECLARE => {
                let name = ticket_and_name(it)?;
                let [
                    is_passive,
                    is_durable,
                    is_exclusive,
                    is_auto_delete,
                    is_silent,
                ] = it.bits()?;
                let declared = Declared {
                    name,
                    is_passive,
                    is_durable,
                    is_auto_delete,
                    arguments: it.table()?,
                };
                (
                    Self::DeclareQueue {
                        declared,
                        is_exclusive,
                    },
                    is_silent,
                )
            }
            id::QUEUE_PURGE => (
                Self::PurgeQueue {
                    name: ticket_and_name(it)?,
                },
                it.u8()? & 1 == 1,
            ),
            id::QUEUE_DELETE => {
                let name = ticket_and_name(it)?;
                let [if_unused, if_empty, is_silent] = it.bits()?;
                (
                    Self::DeleteQueue {
                        name,
                        if_unused,
                        if_empty,
                    },
                    is_silent,
                )
            }
            id::EXCHANGE_BIND | id::EXCHANGE_UNBIND | id::QUEUE_BIND | id::QUEUE_UNBIND => {
                let destination = ticket_and_name(it)?;
                let source = it.name()?;
                let routing_key = it.name()?;
                let is_silent = method != id::QUEUE_UNBIND && it.u8()? & 1 == 1;
                let is_to_queue = matches!(method, id::QUEUE_BIND | id::QUEUE_UNBIND);
                let is_undone = matches!(method, id::EXCHANGE_UNBIND | id::QUEUE_UNBIND);
                let bind = Bind {
                    source,
                    destination,
                    routing_key,
                    arguments: it.table()?,
                    is_to_queue,
                    is_undone,
                };
                (Self::Bind(bind), is_silent)
            }
            id::QOS => (
                Self::Qos {
                    prefetch_size: it.u32()?,
                    prefetch: it.u16()?,
                    is_global: it.u8()? & 1 == 1,
                },
                false,
            ),
            id::CONSUME => {
                let queue = ticket_and_name(it)?;
                let tag = it.short()?;
                let [_no_local, no_ack, is_exclusive, is_silent] = it.bits()?;
                let mut shape = Vec::new();
                let arguments = Fields::new(it.long()?).entries(&mut shape)?;
                let is_offset_a_time = shape.contains(&b'T');
                let consume = Consume {
                    queue,
                    tag,
                    needs_ack: !no_ack,
                    is_exclusive,
                    arguments,
                    is_offset_a_time,
                };
                (Self::Consume(consume), is_silent)
            }
            id::CANCEL => (Self::Cancel { tag: it.short()? }, it.u8()? & 1 == 1),
            id::CANCEL_OK => (it.short().map(|_| Self::Nothing)?, true),
            id::GET => (
                Self::Get {
                    queue: ticket_and_name(it)?,
                    needs_ack: it.u8()? & 1 == 0,
                },
                false,
            ),
            id::RECOVER | id::RECOVER_ASYNC => (
                Self::Recover {
                    requeues: it.u8()? & 1 == 1,
                },
                method == id::RECOVER_ASYNC,
            ),
            id::CONFIRM_SELECT => (Self::SelectConfirms, it.u8()? & 1 == 1),
            id::TX_SELECT => (Self::SelectTransactions, false),
            id::TX_COMMIT => (Self::Commit, false),
            id::TX_ROLLBACK => (Self::Rollback, false),
            _ => return Ok(None),
        }))
    }
}
