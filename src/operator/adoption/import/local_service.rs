//! The Service that stands for a remote one. It has no selector, and wakegate's slices lead it to the interceptors.

use k8s_openapi::api::core::v1::{Service, ServicePort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::model::{Key, Kind};
use crate::operator::adoption::service;
use crate::operator::client::{Client, Error};
use crate::operator::conditions::Fault;
use crate::upstream::ListedPort;

/// Makes or repairs the Service. `stored` must be ours, and `owner` is the RemoteService's uid.
///
/// Without `ports` the peer has said nothing, and a Service that exists keeps the ports that it has.
pub async fn ensure(
    client: &Client,
    key: &Key,
    owner: &str,
    stored: Option<&Service>,
    ports: Option<&[ListedPort]>,
) -> Result<Option<Fault>, Error> {
    let wanted = wanted(key, owner, stored.cloned().unwrap_or_default(), ports);
    let written = match stored {
        None if ports.is_some() => client.create(Kind::Service, key, &serde_json::json!(wanted)).await,
        Some(stored) if *stored != wanted => client.replace(Kind::Service, key, &serde_json::json!(wanted)).await,
        _ => Ok(()),
    };
    match written {
        // A quota or an admission policy says no, or the peer has listed ports that no Service can have.
        Err(Error::Refused { code: 400 | 403 | 422, message }) => {
            Ok(Some(Fault::new("ServiceRefused", &format!("cannot write Service {}: {message}", key.name()))))
        }
        other => other.map(|()| None),
    }
}

/// Labels, annotations and the type are left to the user.
fn wanted(key: &Key, owner: &str, mut service: Service, ports: Option<&[ListedPort]>) -> Service {
    let stored_ports = service::ports(&service).to_vec();
    service.metadata.name = Some(key.name().into());
    let owners = service.metadata.owner_references.get_or_insert_default();
    match owners.iter_mut().find(|it| it.controller == Some(true)) {
        // A RemoteService that was made anew takes over the Service, which so keeps its cluster IP.
        Some(ours) => ours.uid = owner.into(),
        None => owners.push(OwnerReference {
            api_version: Kind::RemoteService.api_version().into(),
            kind: Kind::RemoteService.name().into(),
            name: key.name().into(),
            uid: owner.into(),
            controller: Some(true),
            block_owner_deletion: None,
        }),
    }
    let spec = service.spec.get_or_insert_default();
    spec.selector = None;
    let port = |listed: &ListedPort| ServicePort {
        name: (!listed.name.is_empty()).then(|| listed.name.to_string()),
        port: listed.port.into(),
        protocol: Some("TCP".into()),
        target_port: Some(IntOrString::Int(listed.port.into())),
        app_protocol: listed.app_protocol.as_deref().map(Into::into),
        node_port: stored_ports.iter().find(|it| service::number(it) == listed.port).and_then(|it| it.node_port),
    };
    if let Some(ports) = ports {
        spec.ports = Some(ports.iter().map(port).collect());
    }
    service
}
