//! The state machine on virtual time.
