//! Wrappers that let shuttle switch threads before each use of an atomic, a `OnceLock` or a mutex.
//!
//! Outside a model they only pass each call on. So the models and all other tests share one build
//! of the crate, which shuttle's own types would not allow.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic;
use std::time::Duration;

thread_local! {
    /// Shuttle runs all of a model's threads on the thread of its test.
    static IS_IN_MODEL: Cell<bool> = const { Cell::new(false) };
}

/// Turns the wrappers on for this thread, until it is dropped.
pub struct ModelScope(());

impl ModelScope {
    pub fn enter() -> Self {
        IS_IN_MODEL.set(true);
        Self(())
    }
}

impl Drop for ModelScope {
    fn drop(&mut self) {
        IS_IN_MODEL.set(false);
    }
}

/// Every method call on the value goes through [`Deref`], where another thread may run first.
#[derive(Default)]
pub struct SwitchPoint<T>(T);

impl<T> Deref for SwitchPoint<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        if IS_IN_MODEL.get() && !std::thread::panicking() {
            // Shuttle has no time, so its sleep is only a chance to switch.
            shuttle::thread::sleep(Duration::ZERO);
        }
        &self.0
    }
}

macro_rules! atomics {
    ($($name:ident($value:ty)),+) => {$(
        pub type $name = SwitchPoint<atomic::$name>;

        impl $name {
            #[allow(dead_code, reason = "some are only made with `default`")]
            pub const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }
        }
    )+};
}

atomics!(
    AtomicBool(bool),
    AtomicI64(i64),
    AtomicU32(u32),
    AtomicU64(u64),
    AtomicUsize(usize)
);

pub type OnceLock<T> = SwitchPoint<std::sync::OnceLock<T>>;

impl<T> OnceLock<T> {
    pub const fn new() -> Self {
        Self(std::sync::OnceLock::new())
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        Self(value.into())
    }
}

pub struct Mutex<T> {
    value: std::sync::Mutex<T>,
    /// In a model this is locked first, so that a thread that must wait lets the others run.
    modelled: Option<Box<shuttle::sync::Mutex<()>>>,
}

/// The fields are dropped in order, so the real lock is free before shuttle can switch threads.
pub struct MutexGuard<'a, T> {
    value: crate::blocking::LockGuard<'a, T>,
    _modelled: Option<shuttle::sync::LockResult<shuttle::sync::MutexGuard<'a, ()>>>,
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self {
            value: std::sync::Mutex::default(),
            modelled: IS_IN_MODEL.get().then(Box::default),
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let modelled = mutex.modelled.as_ref().map(|it| it.lock());
    MutexGuard {
        value: crate::blocking::lock(&mutex.value),
        _modelled: modelled,
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
