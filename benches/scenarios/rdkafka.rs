//! Just enough of librdkafka to produce and consume. It is loaded when it is needed, so nothing
//! else needs it installed.
#![expect(unsafe_code, reason = "it is a C library")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libloading::Library;

type Handle = *mut c_void;

/// The start of `rd_kafka_message_t`.
#[repr(C)]
struct Message {
    error: c_int,
    topic: Handle,
    partition: i32,
    payload: *const u8,
    length: usize,
}

macro_rules! functions {
    ($($name:ident: fn($($argument:ty),*) $(-> $output:ty)?;)+) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $output)?,)+
        }

        // SAFETY: the types are those of rdkafka.h, and the library is never unloaded.
        static C: LazyLock<Functions> = LazyLock::new(|| unsafe {
            let library = Library::new("librdkafka.so.1").expect("librdkafka is installed, as by Debian's librdkafka1");
            let library: &Library = Box::leak(library.into());
            Functions { $($name: *library.get(concat!("rd_kafka_", stringify!($name))).expect("it has the function"),)+ }
        });
    };
}

functions! {
    version_str: fn() -> *const c_char;
    conf_new: fn() -> Handle;
    conf_set: fn(Handle, *const c_char, *const c_char, *mut c_char, usize) -> c_int;
    conf_set_dr_msg_cb: fn(Handle, extern "C" fn(Handle, &Message, Handle));
    new: fn(c_int, Handle, *mut c_char, usize) -> Handle;
    poll: fn(Handle, c_int) -> c_int;
    topic_new: fn(Handle, *const c_char, Handle) -> Handle;
    produce: fn(Handle, i32, c_int, *const u8, usize, *const u8, usize, Handle) -> c_int;
    topic_partition_list_new: fn(c_int) -> Handle;
    topic_partition_list_add: fn(Handle, *const c_char, i32) -> Handle;
    subscribe: fn(Handle, Handle) -> c_int;
    queue_get_consumer: fn(Handle) -> Handle;
    consume_batch_queue: fn(Handle, c_int, *mut *mut Message, usize) -> isize;
    message_destroy: fn(*mut Message);
    init_transactions: fn(Handle, c_int) -> Handle;
    begin_transaction: fn(Handle) -> Handle;
    commit_transaction: fn(Handle, c_int) -> Handle;
}

const ANY_PARTITION: i32 = -1;
const NO_TIMEOUT: c_int = -1;
const COPY: c_int = 2;
const BATCH: usize = 1000;

/// Counts the messages that the broker has confirmed, to any producer.
pub static CONFIRMED: AtomicU64 = AtomicU64::new(0);

extern "C" fn confirm(_: Handle, message: &Message, _: Handle) {
    assert_eq!(message.error, 0, "a message was refused");
    CONFIRMED.fetch_add(1, Relaxed);
}

pub fn version() -> String {
    // SAFETY: it returns a static string.
    unsafe { CStr::from_ptr((C.version_str)()) }
        .to_string_lossy()
        .into_owned()
}

/// A client lives for as long as the process does.
fn client(is_consumer: bool, settings: &[(&str, &str)]) -> Handle {
    let text = |text: &str| CString::new(text).expect("it has no NUL");
    let mut error = [0; 512];
    // SAFETY: the strings outlive their calls, and `error` has the length that is given.
    unsafe {
        let config = (C.conf_new)();
        // It would complain when the server is ended.
        for (name, value) in settings.iter().chain(&[("log_level", "0")]) {
            assert_eq!(
                (C.conf_set)(
                    config,
                    text(name).as_ptr(),
                    text(value).as_ptr(),
                    error.as_mut_ptr(),
                    512
                ),
                0,
                "{name}"
            );
        }
        if !is_consumer {
            (C.conf_set_dr_msg_cb)(config, confirm);
        }
        let client = (C.new)(is_consumer.into(), config, error.as_mut_ptr(), 512);
        assert!(!client.is_null(), "{:?}", CStr::from_ptr(error.as_ptr()));
        client
    }
}

pub struct Producer {
    client: Handle,
    topic: Handle,
}

impl Producer {
    pub fn new(topic: &CStr, settings: &[(&str, &str)]) -> Self {
        let client = client(false, settings);
        // SAFETY: the client is a live one.
        Self {
            client,
            topic: unsafe { (C.topic_new)(client, topic.as_ptr(), null_mut()) },
        }
    }

    /// Returns false if the client's queue is full.
    pub fn produce(&self, partition: i32, value: &[u8]) -> bool {
        // SAFETY: the value is copied before the call returns.
        unsafe {
            (C.produce)(
                self.topic,
                partition,
                COPY,
                value.as_ptr(),
                value.len(),
                null(),
                0,
                null_mut(),
            ) == 0
        }
    }

    /// Commits the open transaction, unless this is the first, and begins the next.
    pub fn next_transaction(&self, is_first: bool) {
        let step = if is_first {
            C.init_transactions
        } else {
            C.commit_transaction
        };
        // SAFETY: the client is a live one, with a transactional id.
        let is_begun = unsafe {
            step(self.client, NO_TIMEOUT).is_null() && (C.begin_transaction)(self.client).is_null()
        };
        assert!(is_begun, "a transaction has failed");
    }

    /// Takes in confirms.
    pub fn poll(&self, timeout_ms: c_int) {
        // SAFETY: the client is a live one.
        unsafe { (C.poll)(self.client, timeout_ms) };
    }
}

/// A member of a group.
pub struct Consumer(Handle);

impl Consumer {
    pub fn new(topic: &CStr, settings: &[(&str, &str)]) -> Self {
        let client = client(true, settings);
        // SAFETY: the client is a live one, and the list is a new one.
        unsafe {
            let topics = (C.topic_partition_list_new)(1);
            (C.topic_partition_list_add)(topics, topic.as_ptr(), ANY_PARTITION);
            assert_eq!((C.subscribe)(client, topics), 0);
            Self((C.queue_get_consumer)(client))
        }
    }

    pub fn consume(&self, timeout_ms: c_int, mut take: impl FnMut(i32, &[u8])) {
        let mut messages = [null_mut(); BATCH];
        // SAFETY: the first `count` are messages of ours, each of which is read and then destroyed
        // once.
        unsafe {
            let count = (C.consume_batch_queue)(self.0, timeout_ms, messages.as_mut_ptr(), BATCH);
            for &message in &messages[..count.try_into().expect("the consumer works")] {
                assert!(
                    (*message).error == 0 && !(*message).payload.is_null(),
                    "error {}",
                    (*message).error
                );
                take(
                    (*message).partition,
                    std::slice::from_raw_parts((*message).payload, (*message).length),
                );
                (C.message_destroy)(message);
            }
        }
    }
}
