//! The ops that reach the tenant itself: its owner, its codes and its users.

use capmesh_platform::client;
use capmesh_proto::registry::v1::{
    Code, IssueSubjectRequest, ListCodesRequest, Owner, RevokeCodeRequest, UpdateOwnerRequest, WithdrawUserRequest,
    op_service_client::OpServiceClient,
};
use serde_json::json;

use crate::{
    Desk,
    ops::Call,
    request::{Failure, Fields, Reply},
};

impl Desk {
    pub async fn issue_subject(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let request = IssueSubjectRequest {
            capability: call.declared.wire(),
            context: Some(call.context.clone()),
            key: fields.required("key", "text")?,
            role: fields.optional("role", "text")?.unwrap_or_default(),
        };
        let issued = client!(OpServiceClient, self.mesh.registry).issue_subject(request).await;
        let issued = issued.map_err(Failure::or_denial)?.into_inner();
        Ok(json!({"subject": issued.subject, "role": issued.role, "replayed": issued.replayed}).to_string())
    }

    pub async fn list_codes(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let after = fields.optional("after", "the `next` of an earlier page")?.unwrap_or_default();
        let request = ListCodesRequest { capability: call.declared.wire(), context: Some(call.context.clone()), after };
        let page = client!(OpServiceClient, self.mesh.registry).list_codes(request).await;
        let page = page.map_err(Failure::or_denial)?.into_inner();
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let shown = |Code { subject, roles, key }| json!({"subject": subject, "roles": roles, "key": given(key)});
        Ok(json!({"subjects": Vec::from_iter(page.codes.into_iter().map(shown)), "next": given(page.next)}).to_string())
    }

    pub async fn revoke_code(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let subject = fields.required("subject", "text")?;
        let request =
            RevokeCodeRequest { capability: call.declared.wire(), context: Some(call.context.clone()), subject };
        let revoked = client!(OpServiceClient, self.mesh.registry).revoke_code(request).await;
        Ok(json!({"sessions_closed": revoked.map_err(Failure::or_denial)?.get_ref().sessions_closed}).to_string())
    }

    pub async fn withdraw_user(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let request = WithdrawUserRequest {
            capability: call.declared.wire(),
            context: Some(call.context.clone()),
            user: fields.required("user", "text")?,
            role: fields.optional("role", "text")?.unwrap_or_default(),
            removed: fields.optional("removed", "true or false")?.unwrap_or_default(),
        };
        let withdrawn = client!(OpServiceClient, self.mesh.registry).withdraw_user(request).await?;
        Ok(json!({"sessions_closed": withdrawn.get_ref().sessions_closed}).to_string())
    }

    pub async fn update_owner(&self, call: &Call, fields: &Fields<'_>) -> Reply {
        let text = |name| fields.optional(name, "text");
        let owner = Some(Owner { full_name: text("full_name")?, email: text("email")?, timezone: text("timezone")? });
        let request =
            UpdateOwnerRequest { capability: call.declared.wire(), context: Some(call.context.clone()), owner };
        client!(OpServiceClient, self.mesh.registry).update_owner(request).await.map_err(Failure::or_denial)?;
        Ok("{}".into())
    }
}
