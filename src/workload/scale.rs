//! The `/scale` subresource of a workload of any kind.

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use serde_json::Value;

use super::api::{Api, Error, group_path, path};
use crate::model::Workload;

/// One reading of it.
pub struct Scale {
    path: String,
    object: Value,
}

impl Scale {
    pub async fn read(api: &Api, namespace: &str, workload: &Workload) -> Result<Self, Error> {
        let plural = plural(api, workload).await?;
        let path = path(workload.api_version(), namespace, &[&plural, &workload.name, "scale"]);
        Ok(Self { object: api.get(&path).await?, path })
    }

    pub fn wanted(&self) -> u64 {
        self.object["spec"]["replicas"].as_u64().unwrap_or_default()
    }

    /// The label selector of the workload's pods.
    pub fn selector(&self) -> Option<&str> {
        self.object["status"]["selector"].as_str().filter(|selector| !selector.is_empty())
    }

    pub fn existing(&self) -> u64 {
        self.object["status"]["replicas"].as_u64().unwrap_or_default()
    }

    /// Fails with 409 if the workload has changed since the reading, so it never overwrites anyone's number.
    pub async fn set(mut self, api: &Api, replicas: u32) -> Result<(), Error> {
        if let Some(fields) = self.object.as_object_mut() {
            fields.insert("spec".into(), serde_json::json!({"replicas": replicas}));
        }
        api.write(Method::PUT, &self.path, &self.object).await
    }
}

pub(super) async fn plural(api: &Api, workload: &Workload) -> Result<String, Error> {
    match (workload.api_version(), workload.kind()) {
        ("apps/v1", "Deployment") => Ok("deployments".into()),
        ("apps/v1", "StatefulSet") => Ok("statefulsets".into()),
        (api_version, kind) => {
            let group: APIResourceList = api.get(&group_path(api_version)).await?;
            let found = group.resources.into_iter().find(|it| it.kind == kind && !it.name.contains('/'));
            let missing = || Error::Refused { code: 404, message: format!("{api_version} has no kind {kind}") };
            found.map(|resource| resource.name).ok_or_else(missing)
        }
    }
}
