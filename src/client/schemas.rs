//! The schemas of a topic on a server.

use serde_json::{Value, json};

use super::{Topic, read};
use crate::blocking::blocking_forms;
use crate::model::error::Result;
use crate::model::schema::{Schema, SchemaVersion};

impl Topic {
    /// Adds a version of the topic's schema, and returns the version number. Message bodies that
    /// are published afterwards must match the schema.
    ///
    /// The call fails with [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) if the schema does
    /// not have the compatibility that it declares with the topic's existing versions. Adding the
    /// newest version again changes nothing, so a program can add its schema every time it starts.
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

    /// Returns one version of the topic's schema, for example the version that is recorded in a
    /// message.
    pub async fn schema_async(&self, version: u32) -> Result<SchemaVersion> {
        read(
            &self
                .client
                .get(&self.path(&format!("/schemas/{version}")))
                .await?,
        )
    }

    /// Deletes one version of the schema, so that no more messages can be published with that
    /// version. Stored messages keep their version number.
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

    /// Deletes every version of the schema. The topic then accepts any message body.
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
