//! Finds the workloads behind a Service. They are listed when they are needed, and never kept.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::{Client, Error};
use crate::model::Workload;
use crate::workload::{Api, Scale, path};

const PAGE: usize = 50;
/// The API version, the kind and the plural.
type Type = (&'static str, &'static str, &'static str);
const TYPES: [Type; 3] = [
    ("apps/v1", "Deployment", "deployments"),
    ("apps/v1", "StatefulSet", "statefulsets"),
    ("argoproj.io/v1alpha1", "Rollout", "rollouts"),
];
const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
/// Controllers put these on pods, so no template has them.
const CONTROLLERS_LABELS: [&str; 5] = [
    POD_NAME,
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    "pod-template-hash",
    "rollouts-pod-template-hash",
];

type Labels = BTreeMap<String, String>;

pub struct Candidate {
    pub workload: Workload,
    /// The labels of its pods.
    pub labels: Labels,
    pub replicas: u32,
    /// The labels by which it tells its pods from others.
    identity: Labels,
    /// The workload from which a Rollout takes its template, and which it replaces.
    replaces: Option<Workload>,
}

impl Candidate {
    /// A workload of a kind that is not read. All that is known of its pods is that `selector` selects them.
    pub fn assumed(workload: Workload, selector: &str) -> Self {
        let labels: Labels = template_terms(selector).map(|(name, value)| (name.into(), value.into())).collect();
        Self { workload, identity: labels.clone(), labels, replicas: 0, replaces: None }
    }

    /// Whether `selector` selects some of its pods. Pods can gain labels as they run, such as a database's role, so a
    /// selector that has the whole of the workload's own may ask for more than the template has.
    pub fn is_selected_by(&self, selector: &str) -> bool {
        let wanted: BTreeMap<_, _> = template_terms(selector).collect();
        if let Some((_, pod)) = terms(selector).find(|(name, _)| *name == POD_NAME) {
            if pod.rsplit_once('-').is_none_or(|(set, _)| *set != *self.workload.name) {
                return false;
            }
        } else if wanted.is_empty() {
            return false;
        }
        let has_identity = !self.identity.is_empty() && self.identity.keys().all(|name| wanted.contains_key(&**name));
        wanted.iter().all(|(name, value)| self.labels.get(*name).map_or(has_identity, |own| own == value))
    }
}

fn terms(selector: &str) -> impl Iterator<Item = (&str, &str)> {
    selector.split(',').filter_map(|term| term.split_once('='))
}

fn template_terms(selector: &str) -> impl Iterator<Item = (&str, &str)> {
    terms(selector).filter(|(name, _)| !CONTROLLERS_LABELS.contains(name))
}

/// Whether one pod template could match both selectors.
pub fn may_overlap(one: &str, other: &str) -> bool {
    template_terms(one).all(|(name, value)| terms(other).all(|term| term.0 != name || term.1 == value))
}

/// Every workload with pods that `selector` selects.
pub async fn selected_by(client: &Client, namespace: &str, selector: &str) -> Result<Vec<Candidate>, Error> {
    let mut found = Vec::new();
    for of_type @ (api_version, kind, plural) in TYPES {
        let collection = path(api_version, namespace, &[plural]);
        let listed = list(client, &collection, "", |object: Object| {
            found.extend(Some(object.candidate(of_type)).filter(|it| it.is_selected_by(selector)));
        });
        match listed.await {
            // Argo Rollouts is not installed, or the chart's `scaleTargets` leaves this kind out.
            Err(error) if kind != "Deployment" && (error.is(404) || error.is(403)) => {}
            result => result?,
        }
    }
    let replaced: Vec<_> = found.iter().filter_map(|it| it.replaces.clone()).collect();
    found.retain(|it| !replaced.contains(&it.workload));
    Ok(found)
}

/// Reads `KIND/NAME`, with the kind in any letter case.
pub fn parse(text: &str) -> Option<Workload> {
    let (given, name) = text.trim().split_once('/')?;
    let (api_version, kind, _) = TYPES.into_iter().find(|(_, kind, _)| kind.eq_ignore_ascii_case(given))?;
    crate::api::values::is_name(name).then(|| Workload::new(api_version, kind, name))
}

pub async fn get(client: &Client, namespace: &str, workload: &Workload) -> Result<Option<Candidate>, Error> {
    let Some(of_type) = TYPES.into_iter().find(|(_, kind, _)| *kind == workload.kind()) else { return Ok(None) };
    match Api(client.0.clone()).get::<Object>(&path(of_type.0, namespace, &[of_type.2, &workload.name])).await {
        Err(error) if error.is(404) => Ok(None),
        object => Ok(Some(object?.candidate(of_type))),
    }
}

/// Raises a workload to `replicas`, unless it has as many or is gone.
pub async fn raise(client: &Client, namespace: &str, workload: &Workload, replicas: u32) -> Result<(), Error> {
    const TRIES: usize = 5;
    let api = Api(client.0.clone());
    for _ in 0..TRIES {
        let scale = match Scale::read(&api, namespace, workload).await {
            Err(error) if error.is(404) => return Ok(()),
            scale => scale?,
        };
        if scale.wanted() >= u64::from(replicas) {
            return Ok(());
        }
        match scale.set(&api, replicas).await {
            // The workload's controller has written its status meanwhile.
            Err(error) if error.is(409) => continue,
            result => result?,
        }
        tracing::info!(namespace, %workload, replicas, "raised a workload that wakegate no longer wakes");
        return Ok(());
    }
    Err(Error::Conflict)
}

/// Shows `each` the items of a collection, a page at a time. `query` is empty, or ends with `&`.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    collection: &str,
    query: &str,
    mut each: impl FnMut(T),
) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Page<T> {
        metadata: kube::core::ListMeta,
        items: Vec<T>,
    }
    let (api, mut token) = (Api(client.0.clone()), String::new());
    loop {
        let from = percent_encoding::utf8_percent_encode(&token, percent_encoding::NON_ALPHANUMERIC);
        let page: Page<T> = api.get(&format!("{collection}?{query}limit={PAGE}&continue={from}")).await?;
        page.items.into_iter().for_each(&mut each);
        token = page.metadata.continue_.unwrap_or_default();
        if token.is_empty() {
            return Ok(());
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: Option<Labels>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<i32>,
    selector: Option<Selector>,
    template: Option<Template>,
    workload_ref: Option<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selector {
    match_labels: Option<Labels>,
}

#[derive(Deserialize)]
struct Template {
    metadata: Option<Metadata>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: String,
}

impl Object {
    fn candidate(self, (api_version, kind, _): Type) -> Candidate {
        let Spec { replicas, selector, template, workload_ref } = self.spec;
        let identity = selector.and_then(|selector| selector.match_labels).unwrap_or_default();
        Candidate {
            workload: Workload::new(api_version, kind, &self.metadata.name),
            labels: template.and_then(|template| template.metadata?.labels).unwrap_or_else(|| identity.clone()),
            replicas: replicas.unwrap_or(1).try_into().unwrap_or_default(),
            identity,
            replaces: workload_ref.map(|to| Workload::new(&to.api_version, &to.kind, &to.name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_may_use_labels_that_pods_get_as_they_run() {
        let mut set = Candidate::assumed(Workload::new("apps/v1", "StatefulSet", "db"), "app=db");
        set.labels.insert("tier".into(), "data".into());
        for (selector, selects) in [
            ("tier=data", true),
            ("app=db,role=primary", true),
            ("app=db,rollouts-pod-template-hash=abc", true),
            ("statefulset.kubernetes.io/pod-name=db-0", true),
            ("statefulset.kubernetes.io/pod-name=db-old-0", false),
            ("app=db,tier=web", false),
            ("tier=data,role=primary", false),
            ("pod-template-hash=abc", false),
        ] {
            assert_eq!(set.is_selected_by(selector), selects, "{selector}");
        }
    }
}
