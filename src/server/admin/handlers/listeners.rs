//! Lists the server's listeners, so that a tool that knows one address can find the others.

use std::sync::Arc;

use crate::model::error::Result;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;
use crate::server::listener::Listeners;

pub async fn list(call: &Call<'_>, _: NoInput) -> Result<Arc<Listeners>> {
    Ok(call.context.listeners.clone())
}
