//! Calls to the API server, in plain JSON so that no field of another version is lost or refused.

use std::time::Duration;

use http::{Method, Request, header::CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{managed_fields::MANAGER, metrics};
use crate::model::{Key, Kind};
use crate::workload;

const TIMEOUT: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    /// The object changed after it was read. Reading it again is the cure.
    #[error("the object changed meanwhile")]
    Conflict,
    /// Another controller has been asked to act, and the job has to look again.
    #[error("waiting for another controller")]
    Pending,
    #[error("no answer from the API server: {0}")]
    Unanswered(String),
}

impl Error {
    pub fn is(&self, status: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        workload::Error::from(error).into()
    }
}

impl From<workload::Error> for Error {
    fn from(error: workload::Error) -> Self {
        match error {
            workload::Error::Refused { code: 409, .. } => Self::Conflict,
            workload::Error::Refused { code, message } => Self::Refused { code, message },
            workload::Error::Unanswered(cause) => Self::Unanswered(cause),
        }
    }
}

/// Gives a call a deadline, which kube's own do not have.
pub async fn within<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(limit, call).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(Error::Unanswered(format!("timed out after {limit:?}"))),
    }
}

pub struct Client(pub kube::Client);

impl Client {
    pub async fn get(&self, kind: Kind, key: &Key) -> Result<Option<Value>, Error> {
        self.get_at(&path(kind, key)).await
    }

    pub async fn get_as<T: DeserializeOwned>(&self, kind: Kind, key: &Key) -> Result<Option<T>, Error> {
        let object = self.get(kind, key).await?.map(serde_json::from_value).transpose();
        Ok(object.map_err(kube::Error::SerdeError)?)
    }

    /// An object that exists already is a conflict.
    pub async fn create(&self, kind: Kind, key: &Key, object: &Value) -> Result<(), Error> {
        let uri = format!("{}?fieldManager={MANAGER}", collection(kind, key.namespace()));
        self.write(kind.name(), with_body(Method::POST, &uri, JSON), object).await.map(drop)
    }

    /// Replaces the version that `object` names. If that has changed or is gone, it is a conflict.
    pub async fn replace(&self, kind: Kind, key: &Key, object: &Value) -> Result<(), Error> {
        let uri = format!("{}?fieldManager={MANAGER}", path(kind, key));
        match self.write(kind.name(), with_body(Method::PUT, &uri, JSON), object).await {
            Err(error) if error.is(404) => Err(Error::Conflict),
            result => result.map(drop),
        }
    }

    pub async fn patch(&self, kind: Kind, key: &Key, changes: &Value) -> Result<(), Error> {
        self.merge(kind.name(), &path(kind, key), changes).await.map(drop)
    }

    /// Merges conditions by their type into the status of the object with this uid. Only built-in kinds allow that.
    pub async fn merge_conditions(&self, kind: Kind, key: &Key, uid: &Value, entries: &[Value]) -> Result<(), Error> {
        let uri = format!("{}/status?fieldManager={MANAGER}", path(kind, key));
        let request = with_body(Method::PATCH, &uri, "application/strategic-merge-patch+json");
        let changes = json!({"metadata": {"uid": uid}, "status": {"conditions": entries}});
        self.write(kind.name(), request, &changes).await.map(drop)
    }

    pub async fn get_autoscaler(&self, key: &Key) -> Result<Option<Value>, Error> {
        self.get_at(&autoscaler_path(key)).await
    }

    pub async fn annotate_autoscaler(&self, key: &Key, name: &str, value: &str) -> Result<(), Error> {
        let changes = json!({"metadata": {"annotations": {name: value}}});
        self.merge("HorizontalPodAutoscaler", &autoscaler_path(key), &changes).await.map(drop)
    }

    async fn get_at(&self, path: &str) -> Result<Option<Value>, Error> {
        match self.send(Request::get(path), Vec::new()).await {
            Err(error) if error.is(404) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Server-side applies `object`. Without `force`, a field that another manager set differently
    /// is a conflict.
    pub async fn apply(&self, kind: Kind, key: &Key, object: &Value, force: bool) -> Result<Value, Error> {
        let uri = format!("{}?fieldManager={MANAGER}&force={force}", path(kind, key));
        let request = with_body(Method::PATCH, &uri, "application/apply-patch+yaml");
        self.write(kind.name(), request, object).await
    }

    /// Replaces one field of the metadata, unless the object has changed since it was `read`.
    pub async fn set_metadata(
        &self,
        kind: Kind,
        key: &Key,
        read: &Value,
        field: &str,
        value: Value,
    ) -> Result<Value, Error> {
        let changes = json!({"metadata": {"resourceVersion": version(read), field: value}});
        self.merge(kind.name(), &path(kind, key), &changes).await
    }

    /// Merges into the status, unless the object has changed since it was `read`.
    pub async fn set_status(&self, kind: Kind, key: &Key, read: &Value, status: Value) -> Result<(), Error> {
        let changes = json!({"metadata": {"resourceVersion": version(read)}, "status": status});
        let path = path(kind, key) + "/status";
        self.merge(kind.name(), &path, &changes).await.map(drop)
    }

    /// Deletes the object, unless it has changed since it was `read`.
    pub async fn delete(&self, kind: Kind, key: &Key, read: &Value) -> Result<(), Error> {
        let options = json!({"preconditions": {"resourceVersion": version(read)}});
        let request = with_body(Method::DELETE, &path(kind, key), JSON);
        match self.write(kind.name(), request, &options).await {
            Err(error) if !error.is(404) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn create_event(&self, namespace: &str, event: &Value) -> Result<(), Error> {
        let uri = format!("/api/v1/namespaces/{namespace}/events?fieldManager={MANAGER}");
        let request = with_body(Method::POST, &uri, JSON);
        self.write("Event", request, event).await.map(drop)
    }

    async fn merge(&self, kind: &str, path: &str, changes: &Value) -> Result<Value, Error> {
        let uri = format!("{path}?fieldManager={MANAGER}");
        let request = with_body(Method::PATCH, &uri, "application/merge-patch+json");
        self.write(kind, request, changes).await
    }

    async fn write(&self, kind: &str, request: http::request::Builder, body: &Value) -> Result<Value, Error> {
        metrics::WRITES.with_label_values(&[kind]).inc();
        self.send(request, body.to_string().into_bytes()).await
    }

    async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Value, Error> {
        let request = request.body(body).map_err(kube::Error::HttpError)?;
        within(TIMEOUT, self.0.request(request)).await
    }
}

fn with_body(method: Method, uri: &str, content_type: &str) -> http::request::Builder {
    let request = Request::builder().method(method).uri(uri);
    request.header(CONTENT_TYPE, content_type)
}

fn version(object: &Value) -> &Value {
    &object["metadata"]["resourceVersion"]
}

fn path(kind: Kind, key: &Key) -> String {
    workload::path(kind.api_version(), key.namespace(), &[kind.plural(), key.name()])
}

fn collection(kind: Kind, namespace: &str) -> String {
    workload::path(kind.api_version(), namespace, &[kind.plural()])
}

fn autoscaler_path(key: &Key) -> String {
    workload::path("autoscaling/v2", key.namespace(), &["horizontalpodautoscalers", key.name()])
}
