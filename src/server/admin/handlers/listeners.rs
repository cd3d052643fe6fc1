//! Where else this server listens, so that a tool which is given one of its addresses can find the
//! others.

use std::sync::Arc;

use crate::model::error::Result;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;
use crate::server::listener::Listeners;

pub async fn list(call: &Call<'_>, _: NoInput) -> Result<Arc<Listeners>> {
    Ok(call.context.listeners.clone())
}
