//! The schemas of a topic on a server.

use serde_json::{Value, json};

use super::{Topic, read};
use crate::blocking::blocking_forms;
use crate::model::error::Result;
use crate::model::schema::{Schema, SchemaVersion};

impl Topic {
    /// Adds a version of the topic's schema, and returns its number. From then on, a body must fit
    /// it.
    ///
    /// It fails with [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) unless it is as compatible
    /// with the topic's versions as it says. Adding the newest one again changes nothing, so a
    /// program can do this at each start.
    pub async fn add_schema_async(&self, schema: Schema) -> Result<u32> {
        read(
            &self
                .client
                .call_async("POST", &self.path("/schemas"), &json!(schema))
                .await?["version"],
        )
    }

    /// The versions of the topic's schema, oldest first.
    pub async fn schemas_async(&self) -> Result<Vec<SchemaVersion>> {
        read(&self.client.get(&self.path("/schemas")).await?["schemas"])
    }

    /// One version of the topic's schema, such as the one that a message carries.
    pub async fn schema_async(&self, version: u32) -> Result<SchemaVersion> {
        read(
            &self
                .client
                .get(&self.path(&format!("/schemas/{version}")))
                .await?,
        )
    }

    /// Deletes one version, so that nothing more is published under it. Stored messages keep its
    /// number.
    pub async fn delete_schema_async(&self, version: u32) -> Result<()> {
        self.client
            .call_async(
                "DELETE",
                &self.path(&format!("/schemas/{version}")),
                &Value::Null,
            )
            .await
            .map(drop)
    }

    /// Deletes every version, after which the topic takes any body.
    pub async fn delete_schemas_async(&self) -> Result<()> {
        self.client
            .call_async("DELETE", &self.path("/schemas"), &Value::Null)
            .await
            .map(drop)
    }
}

blocking_forms!(Topic {
    add_schema = add_schema_async(schema: Schema) -> Result<u32>;
    schemas = schemas_async() -> Result<Vec<SchemaVersion>>;
    schema = schema_async(version: u32) -> Result<SchemaVersion>;
    delete_schema = delete_schema_async(version: u32) -> Result<()>;
    delete_schemas = delete_schemas_async() -> Result<()>;
});
