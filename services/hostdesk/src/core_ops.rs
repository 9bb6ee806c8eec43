//! The ops that the mesh serves itself.

use capmesh_platform::client;
use capmesh_proto::{
    config::v1::{ResolveRequest, settings_service_client::SettingsServiceClient},
    registry::v1::{GetOwnerRequest, mesh_service_client::MeshServiceClient},
    store::v1::{
        delete_documents_request::Selection, document_service_client::DocumentServiceClient,
        table_service_client::TableServiceClient, *,
    },
};
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    Desk,
    ops::{Call, StoreOp},
    request::{Failure, Fields, Reply},
};

const COUNT: &str = "a whole number of 0 or more";

impl Desk {
    pub async fn store_op(&self, call: &Call, op: StoreOp, fields: &Fields<'_>) -> Reply {
        let mut store = client!(DocumentServiceClient, self.mesh.store);
        let collection = fields.required("collection", "text")?;
        let target = Some(Target { capability: call.declared.wire(), context: Some(call.context.clone()), collection });
        let object = |name| fields.required::<&RawValue>(name, "an object").map(|value| value.get().to_owned());
        let record_id = || fields.required("record_id", "text");
        let reply = match op {
            StoreOp::Insert => {
                let request = InsertDocumentRequest { target, doc_json: object("doc")? };
                json!({"id": store.insert_document(request).await?.into_inner().id})
            }
            StoreOp::Query | StoreOp::QueryRecords => {
                let limit = fields.optional("limit", COUNT)?.unwrap_or_default();
                let after = fields.optional("after", "the `next` of an earlier page")?.unwrap_or_default();
                let request = QueryDocumentsRequest { target, filter_json: fields.json_text("filter"), limit, after };
                let page = store.query_documents(request).await?.into_inner();
                return Ok(page_line(page, matches!(op, StoreOp::QueryRecords)));
            }
            StoreOp::Count => {
                let request = CountDocumentsRequest { target, filter_json: fields.json_text("filter") };
                json!({"count": store.count_documents(request).await?.into_inner().count})
            }
            StoreOp::Update => {
                let request = UpdateDocumentRequest { target, record_id: record_id()?, doc_json: object("doc")? };
                json!({"updated": store.update_document(request).await?.into_inner().updated})
            }
            StoreOp::Delete | StoreOp::DeleteById => {
                // A forgotten filter must not empty the collection.
                let selection = Some(match op {
                    StoreOp::Delete => Selection::FilterJson(object("filter")?),
                    _ => Selection::RecordId(record_id()?),
                });
                let request = DeleteDocumentsRequest { target, selection };
                json!({"deleted": store.delete_documents(request).await?.into_inner().deleted})
            }
            StoreOp::Claim => {
                let ttl_seconds = fields.optional("ttl_seconds", COUNT)?.unwrap_or_default();
                let request = ClaimKeysRequest { target, keys: keys(fields)?, ttl_seconds };
                json!({"claimed": store.claim_keys(request).await?.into_inner().claimed})
            }
            StoreOp::Release => {
                let request = ReleaseKeysRequest { target, keys: keys(fields)? };
                json!({"released": store.release_keys(request).await?.into_inner().released})
            }
        };
        Ok(reply.to_string())
    }

    pub async fn sql(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let params: Vec<&RawValue> = fields.optional("params", "a list")?.unwrap_or_default();
        let request = RunStatementRequest {
            capability: call.declared.wire(),
            tenant: call.context.tenant.clone(),
            sql: fields.required("sql", "text")?,
            params_json: params.iter().map(|param| param.get().to_owned()).collect(),
            read_only: call.context.read_only,
        };
        let done = client!(TableServiceClient, self.mesh.store).run_statement(request).await;
        let done = done.map_err(Failure::or_denial)?.into_inner();
        Ok(format!(r#"{{"rows":{},"rows_affected":{}}}"#, done.rows_json, done.rows_affected))
    }

    pub async fn settings(&self, call: &Call) -> Reply {
        let request = ResolveRequest { capability: call.declared.wire(), context: Some(call.context.clone()) };
        let resolved = client!(SettingsServiceClient, self.mesh.config).resolve(request).await?.into_inner();
        let mut values: Map<String, Value> =
            serde_json::from_str(&resolved.values_json).map_err(|error| Failure::unavailable("config", error))?;
        values.retain(|key, _| call.declared.manifest.config.iter().any(|setting| setting.key == *key));
        Ok(Value::Object(values).to_string())
    }

    pub async fn owner_meta(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        const WANTED: &str = "\"timezone\", \"full_name\" or \"email\"";
        let field: String = fields.required("field", WANTED)?;
        let request = GetOwnerRequest { tenant: call.context.tenant.clone() };
        let found = client!(MeshServiceClient, self.mesh.registry).get_owner(request).await?;
        let owner = found.into_inner().owner.unwrap_or_default();
        let value = match field.as_str() {
            "timezone" if owner.timezone().is_empty() => "UTC",
            "timezone" => owner.timezone(),
            "full_name" => owner.full_name(),
            "email" => owner.email(),
            _ => return Err(Failure::invalid(format!("`field` must be {WANTED}"))),
        };
        Ok(json!({"value": value}).to_string())
    }
}

fn keys(fields: &Fields) -> Result<Vec<String>, Failure> {
    let mut keys: Vec<String> = fields.optional("keys", "a list of texts")?.unwrap_or_default();
    keys.extend(fields.optional::<String>("key", "text")?);
    Ok(keys)
}

/// Documents are spliced in as PostgreSQL wrote them: valid, on one line, and with every number exact.
fn page_line(page: QueryDocumentsResponse, with_ids: bool) -> String {
    let item = |record: Record| {
        if with_ids { format!(r#"{{"id":{},"doc":{}}}"#, json!(record.id), record.doc_json) } else { record.doc_json }
    };
    let records = page.records.into_iter().map(item).collect::<Vec<_>>().join(",");
    let next = if page.next.is_empty() { String::new() } else { format!(r#","next":{}"#, json!(page.next)) };
    format!(r#"{{"records":[{records}]{next}}}"#)
}
