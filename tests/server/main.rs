//! The real binary, driven over HTTP.
