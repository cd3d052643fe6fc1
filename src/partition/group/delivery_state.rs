//! The attempts and the lease of one message, and how they are stored.

use super::schedule::SchedulePosition;
use crate::model::codec::{Codec, Decoded, Reader, codec_enum};
use crate::model::ids::{ConnectionId, Offset};
use crate::model::receipt::Token;
use crate::model::time::Time;
use crate::partition::lane::TenantHash;
use crate::partition::move_sequence::MoveSequence;
use crate::partition::record::OffsetAndSize;

/// The flags of a stored [`DeliveryState`]. Format 1 had only the first.
const FOLLOWS: u8 = 1;
const HAS_FAILURE: u8 = 4;
const MADE_DUE: u8 = 8;

/// The attempts and the lease of an open message that has been delivered, or is being moved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeliveryState {
    pub phase: Phase,
    pub attempts: u32,
    pub first_at: Time,
    pub token: Token,
    pub size: u32,
    pub follows: bool,
    /// An older receipt for it exists. Not durable.
    pub has_older_receipt: bool,
    /// A prepared write has the lease, which nothing else may end. Durable only as part of that
    /// prepared write.
    pub is_pinned: bool,
    /// Set once the schedule has come across the message. Not durable.
    pub schedule_position: Option<SchedulePosition>,
    /// Its last lease asked for a requeue at the back of the queue. Not durable.
    pub requeues_at_back: bool,
    /// How often it was the oldest delivery of a consumer that closed cleanly. Not durable.
    pub clean_closes: u8,
    /// Not durable.
    pub seen: Seen,
    /// The connection that took its last lease. Not durable.
    pub holder: Option<ConnectionId>,
    /// Its group has the reason for a failed attempt.
    pub has_failure: bool,
    /// An operator has cut its delay short.
    pub was_made_due: bool,
}

/// Whether a consumer may have seen a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    /// Each of its leases was given back before it reached a consumer.
    Never,
    UnderLastLease,
    Earlier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Leased { until: Time },
    Waiting { due: Time },
    Moving { sequence: MoveSequence },
}

// Every lease has a phase, so a larger one would cost memory and speed.
const _: () = assert!(size_of::<Phase>() <= 16);

impl DeliveryState {
    pub(super) fn undelivered(size: u32) -> Self {
        Self {
            phase: Phase::Waiting { due: Time::ZERO },
            attempts: 0,
            first_at: Time::ZERO,
            token: Token::default(),
            size,
            follows: false,
            has_older_receipt: false,
            is_pinned: false,
            schedule_position: None,
            requeues_at_back: false,
            clean_closes: 0,
            seen: Seen::Earlier,
            holder: None,
            has_failure: false,
            was_made_due: false,
        }
    }

    pub fn is_leased(&self) -> bool {
        matches!(self.phase, Phase::Leased { .. })
    }

    /// Whether it has a lease that lasts beyond `now`.
    pub fn is_leased_after(&self, now: Time) -> bool {
        matches!(self.phase, Phase::Leased { until } if until > now)
    }

    #[inline]
    pub fn message_at(&self, offset: Offset) -> OffsetAndSize {
        let size = self.size;
        OffsetAndSize { offset, size }
    }

    /// The tenant whose limit its lease counts against.
    #[inline]
    pub fn leased_tenant(&self) -> Option<TenantHash> {
        let tenant = self.schedule_position?.lane.tenant();
        tenant.filter(|_| self.is_leased())
    }

    pub fn is_moving(&self) -> bool {
        matches!(self.phase, Phase::Moving { .. })
    }

    pub fn is_held(&self) -> bool {
        !matches!(self.phase, Phase::Waiting { .. })
    }

    pub(super) fn held_bytes(&self) -> u64 {
        if self.is_held() { self.size.into() } else { 0 }
    }
}

codec_enum!(Phase { 0 => Leased { until }, 1 => Waiting { due }, 2 => Moving { sequence } });

/// Only the durable fields are stored.
impl Codec for DeliveryState {
    fn put(&self, out: &mut Vec<u8>) {
        self.phase.put(out);
        self.attempts.put(out);
        self.first_at.put(out);
        self.token.put(out);
        self.size.put(out);
        let flags = (u8::from(self.follows) * FOLLOWS)
            | (u8::from(self.has_failure) * HAS_FAILURE)
            | (u8::from(self.was_made_due) * MADE_DUE);
        flags.put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        let phase = input.get()?;
        let attempts = input.get()?;
        let first_at = input.get()?;
        let token = input.get()?;
        let size = input.get()?;
        let flags: u8 = input.get()?;
        Ok(Self {
            phase,
            attempts,
            first_at,
            token,
            follows: flags & FOLLOWS != 0,
            has_failure: flags & HAS_FAILURE != 0,
            was_made_due: flags & MADE_DUE != 0,
            has_older_receipt: attempts > 1,
            ..Self::undelivered(size)
        })
    }
}
