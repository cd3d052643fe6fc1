//! The JSON API under `/v1`: settings, stats and operators' actions, each specified once.
//!
//! The HTTP front end and the native protocol's `Call` frame both use it in the same three steps:
//!
//! 1. [`find`] the route for a method and a path.
//! 2. Fill in a [`Call`], with a broker handle that is restricted to the caller, and run it.
//! 3. Put the [`Reply`], or the error, into the front end's own format.
//!
//! The routes that publish, lease and settle in JSON are here too, because a `Call` frame may run
//! any route. This module names methods and statuses, but sees no connection, header or frame.

mod call;
pub mod definitions;
mod exported;
mod handlers;
mod input;
mod openapi;
mod patch;
mod reply;
mod routes;
mod whole_numbers;

pub use self::call::Call;
#[cfg(feature = "cli")]
pub use self::exported::ExportedMessage;
pub use self::handlers::connections::close_by_id as close_connection;
pub use self::handlers::exchanges::routed_json;
pub use self::handlers::health::check_ready;
#[cfg(feature = "cli")]
pub use self::handlers::message::MessageOut;
pub use self::handlers::policies::{change as change_policy, parse as parse_policy};
pub use self::input::from_json;
pub use self::reply::{Failure, Reply, is_retryable, status};
#[cfg(test)]
pub use self::routes::ROUTES;
pub use self::routes::{NoRoute, Route, find};
