//! The private Service, which has the rest of the selector, so that Kubernetes goes on listing the app's pods.

use std::rc::Rc;

use k8s_openapi::api::core::v1::{Service, ServicePort};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::service;
use crate::model::{Key, Kind, private_name};
use crate::operator::client::{Client, Error};
use crate::operator::conditions::Fault;

/// Its value is the name of the user's Service.
pub const LABEL: &str = "wakegate.dev/private-of";

/// The usual name, and a spare one. A Service whose usual name is taken is refused, and must still follow its pods.
pub fn names(service: &Key) -> [Key; 2] {
    [private_name(service.name()), private_name(&format!("{}-wakegate-pods", service.name()))]
        .map(|name| service.sibling(&name))
}

/// The Service that this one is the private Service of, if wakegate made it.
pub fn owner(key: &Key, private: &Service) -> Option<Key> {
    let owners =
        private.owner_references().iter().filter(|owner| owner.kind == "Service" && owner.controller == Some(true));
    let candidates = owners.map(|owner| &owner.name).chain(private.labels().get(LABEL));
    candidates.map(|name| key.sibling(name)).find(|owner| names(owner).contains(key))
}

/// Makes or repairs the private Service. `known` has those that exist, in the order of [`names`].
///
/// A fault says why the interceptors could not find the pods.
pub async fn ensure(
    client: &Client,
    key: &Key,
    service: &Service,
    known: &[Option<Rc<Service>>; 2],
) -> Result<Option<Fault>, Error> {
    let [usual, spare] = names(key);
    let outcome = async {
        if write(client, &usual, service, known[0].as_deref()).await? {
            return Ok(None);
        }
        write(client, &spare, service, known[1].as_deref()).await?;
        let message =
            format!("wakegate needs the name {} for a Service of its own, and another Service has it", usual.name());
        Ok(Some(Fault::new("NameClash", &message)))
    };
    match outcome.await {
        // A quota or an admission policy says no. A server error says nothing about the Service.
        Err(Error::Refused { code: 400 | 403 | 422, message }) => {
            Ok(Some(Fault::new("PrivateServiceRefused", &format!("cannot write Service {}: {message}", usual.name()))))
        }
        other => other,
    }
}

pub async fn delete(client: &Client, key: &Key, private: &Service) -> Result<(), Error> {
    client.delete(Kind::Service, key, &json!({"metadata": private.metadata})).await
}

/// Returns false if the name belongs to a Service that is not ours.
async fn write(client: &Client, key: &Key, service: &Service, known: Option<&Service>) -> Result<bool, Error> {
    let Some(stored) = known else {
        return match client.get_as::<Service>(Kind::Service, key).await? {
            None => client.create(Kind::Service, key, &wanted(key, service, &Service::default())).await.map(|()| true),
            Some(stored) => Ok(owner(key, &stored).is_some()),
        };
    };
    if service::is_headless(stored) != service::is_headless(service) {
        // It is left from an earlier Service of the same name, and this field cannot be changed.
        delete(client, key, stored).await?;
        return Err(Error::Pending);
    }
    let wanted = wanted(key, service, stored);
    if wanted != json!(stored) {
        client.replace(Kind::Service, key, &wanted).await?;
    }
    Ok(true)
}

/// `stored`, with every field that decides which pods are listed, and how, taken from the user's Service.
fn wanted(key: &Key, service: &Service, stored: &Service) -> Value {
    let (mut private, given) = (stored.clone(), service.spec.clone().unwrap_or_default());
    private.metadata.name = Some(key.name().into());
    // The user's labels are not copied, or whatever selects Services by label would find the app twice.
    private.labels_mut().insert(LABEL.into(), service.name_any());
    let spec = private.spec.get_or_insert_default();
    spec.selector = Some(service::selector(service));
    spec.ports =
        given.ports.map(|ports| ports.into_iter().map(|port| ServicePort { node_port: None, ..port }).collect());
    spec.type_ = Some("ClusterIP".into());
    spec.publish_not_ready_addresses = given.publish_not_ready_addresses;
    (spec.ip_families, spec.ip_family_policy) = (given.ip_families, given.ip_family_policy);
    if service::is_headless(service) {
        spec.cluster_ip = Some("None".into());
    }
    let mut object = json!(private);
    object["metadata"]["ownerReferences"] = service::as_owner(service);
    object
}
