//! A lane is one pair of priority and tenant. A *plain* message has neither.
//!
//! Lanes are stored in checkpoints, so a tenant's hash is the same at every start. A collision only
//! makes two tenants share their turns and their limits.

use std::cmp::Reverse;

use siphasher::sip::SipHasher13;

use crate::model::codec::{Codec, Decoded, Malformed, Reader};
use crate::model::packed::Attributes;

const TENANT_BITS: u32 = 56;
const TENANT_MASK: u64 = (1 << TENANT_BITS) - 1;

/// A priority and a tenant's hash, packed so that higher priorities sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TenantHash(u64);

impl Lane {
    /// Priority 0 and no tenant.
    pub const PLAIN: Self = Self(!TENANT_MASK);

    fn new(priority: u8, tenant: u64) -> Self {
        Self(u64::from(u8::MAX - priority) << TENANT_BITS | tenant)
    }

    #[inline]
    pub fn of(attributes: &Attributes<'_>) -> Self {
        let tenant = attributes.tenant.map_or(0, |tenant| {
            let hash = SipHasher13::new().hash(tenant.as_ref());
            (hash & TENANT_MASK).clamp(1, TENANT_MASK - 1)
        });
        Self::new(attributes.priority.unwrap_or(0), tenant)
    }

    /// The lane in a group that counts higher priorities as `max_priority`.
    #[inline]
    pub fn capped(self, max_priority: u8) -> Self {
        Self::new(self.priority().0.min(max_priority), self.0 & TENANT_MASK)
    }

    pub fn priority(self) -> Reverse<u8> {
        Reverse(u8::MAX - (self.0 >> TENANT_BITS) as u8)
    }

    #[inline]
    pub fn tenant(self) -> Option<TenantHash> {
        let hash = self.0 & TENANT_MASK;
        (hash != 0).then_some(TenantHash(hash))
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Codec for Lane {
    fn put(&self, out: &mut Vec<u8>) {
        (self.priority().0, self.0 & TENANT_MASK).put(out);
    }

    fn get(input: &mut Reader<'_>) -> Decoded<Self> {
        match input.get()? {
            (priority, tenant) if tenant < TENANT_MASK => Ok(Self::new(priority, tenant)),
            _ => Err(Malformed("a tenant's hash is too large")),
        }
    }
}
