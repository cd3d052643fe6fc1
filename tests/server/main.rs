//! The real binary, driven as its users drive it: over HTTP on loopback, with flags, and with signals.

mod connections;
mod dead_letters;
mod delivery;
mod errors;
mod lifecycle;
mod publishing;
mod settings;
mod start_up;
mod streams;
mod support;
