//! What a coordinator stores for one transactional id.

use crate::model::codec::{codec_enum, codec_struct};
use crate::model::message::ProducerEpoch;
use crate::model::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub struct ProducerState {
    /// The only one that may use the id.
    pub current: ProducerEpoch,
    /// One that may still ask for a new epoch: it has timed out, or its reply may have been lost.
    pub previous: Option<ProducerEpoch>,
    pub timeout_ms: u64,
    pub phase: ProducerPhase,
    /// When the coordinator next acts by itself. That ends the transaction, or forgets an idle id.
    pub due: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProducerPhase {
    /// `committed` says how this epoch's last transaction ended, if it has had one.
    Idle {
        committed: Option<bool>,
    },
    Open,
    /// The decision is made, and not all participants have applied it.
    Ending {
        commits: bool,
    },
}

codec_struct!(ProducerState {
    current,
    previous,
    timeout_ms,
    phase,
    due
});
codec_enum!(ProducerPhase {
    0 => Idle { committed },
    1 => Open,
    2 => Ending { commits },
});
