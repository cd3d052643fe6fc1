//! A field that is only allocated when it is first written, because a broker may hold 100,000 idle
//! partitions.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Deref, DerefMut};

pub trait Blank: Default + 'static {
    /// Equal to the default.
    const BLANK: &'static Self;
}

impl<T: 'static> Blank for VecDeque<T> {
    const BLANK: &'static Self = &Self::new();
}

impl<K: 'static, V: 'static> Blank for BTreeMap<K, V> {
    const BLANK: &'static Self = &Self::new();
}

/// It reads as blank until it is first written.
#[derive(Default)]
pub struct Lazy<T>(Option<Box<T>>);

impl<T> Lazy<T> {
    /// `None` if it has not been written.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.0.as_deref()
    }

    /// Unlike a mutable dereference, this does not allocate.
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut()
    }

    /// Makes it blank again if `is_unused`.
    pub fn release_if(&mut self, is_unused: impl FnOnce(&mut T) -> bool) {
        self.0.take_if(|value| is_unused(value));
    }
}

impl<T: Blank> Deref for Lazy<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or(T::BLANK)
    }
}

impl<T: Blank> DerefMut for Lazy<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }
}
