//! A channel's deliveries that its client has yet to settle, by tag.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::broker::Consumer;
use crate::model::receipt::Receipt;
use crate::runtime::Signal;
use crate::server::amqp::fault::{Outcome, refused};
use crate::server::amqp::wire::method::Settle;

/// Where deliveries came from: a consumer, or one get.
#[derive(Default)]
pub struct DeliverySource {
    /// A stream has none, since an ack only makes room for more.
    pub consumer: Option<Consumer>,
    /// A get is not held to any prefetch.
    pub is_consumer: bool,
    /// 0 is no limit.
    pub prefetch: Cell<u16>,
    pub unacked: Cell<usize>,
    pub credited: Signal,
}

pub struct Held {
    pub tag: u64,
    pub source: Rc<DeliverySource>,
    pub receipt: Option<Receipt>,
}

/// In order of tag. One that is settled out of turn leaves a gap, until gaps are half of all.
#[derive(Default)]
pub struct Unacked {
    slots: VecDeque<Result<Held, u64>>,
    gaps: usize,
}

fn tag_of(slot: &Result<Held, u64>) -> u64 {
    slot.as_ref().map_or_else(|tag| *tag, |held| held.tag)
}

impl Unacked {
    #[inline]
    pub fn add(&mut self, held: Held) {
        self.slots.push_back(Ok(held));
    }

    #[inline]
    pub fn take(
        &mut self,
        Settle {
            tag, is_cumulative, ..
        }: Settle,
        mut taken: impl FnMut(Held),
    ) -> Outcome<()> {
        let last = match self.slots.front() {
            Some(Ok(oldest)) if oldest.tag == tag => 0,
            _ if tag == 0 && is_cumulative => {
                self.take_all().for_each(taken);
                return Ok(());
            }
            _ => match self.slots.binary_search_by_key(&tag, tag_of) {
                Ok(at) if self.slots[at].is_ok() => at,
                _ => return refused(format!("unknown delivery tag {tag}")),
            },
        };
        for at in if is_cumulative { 0..=last } else { last..=last } {
            let gap = Err(tag_of(&self.slots[at]));
            if let Ok(held) = std::mem::replace(&mut self.slots[at], gap) {
                self.gaps += 1;
                taken(held);
            }
        }
        while self.slots.pop_front_if(|slot| slot.is_err()).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > self.slots.len() / 2 {
            self.slots.retain(Result::is_ok);
            self.gaps = 0;
        }
        Ok(())
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Held> + use<> {
        std::mem::take(self).slots.into_iter().flatten()
    }

    /// Takes back those whose settlement has been rolled back.
    pub fn restore(&mut self, deliveries: impl Iterator<Item = Held>) {
        let mut all = Vec::from_iter(self.take_all().chain(deliveries));
        all.sort_unstable_by_key(|held| held.tag);
        self.slots = all.into_iter().map(Ok).collect();
    }
}
