//! What one pod of a workload asks the scheduler to reserve.

use std::collections::BTreeMap;
use std::ops::{Add, Mul};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::{Deserialize, Serialize};

use super::api::{Api, Error, path};
use super::scale::plural;
use crate::model::Workload;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    #[serde(rename = "cpuCores")]
    pub cpu: f64,
    #[serde(rename = "memoryBytes")]
    pub memory: f64,
    pub gpus: f64,
}

impl Requests {
    fn combine(self, other: Self, with: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            cpu: with(self.cpu, other.cpu),
            memory: with(self.memory, other.memory),
            gpus: with(self.gpus, other.gpus),
        }
    }
}

impl Add for Requests {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, f64::add)
    }
}

impl Mul<f64> for Requests {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        self.combine(self, |amount, _| amount * factor)
    }
}

#[derive(Deserialize)]
struct WithSpec<T> {
    spec: T,
}

#[derive(Deserialize)]
struct WorkloadSpec {
    replicas: Option<u32>,
    template: Option<WithSpec<PodSpec>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, Quantity>,
    limits: BTreeMap<String, Quantity>,
}

/// One pod's requests, if the workload has a pod template and wants no pod.
pub async fn requests_at_zero(api: &Api, namespace: &str, workload: &Workload) -> Result<Option<Requests>, Error> {
    let path = path(workload.api_version(), namespace, &[&plural(api, workload).await?, &workload.name]);
    let WithSpec::<WorkloadSpec> { spec } = api.get(&path).await?;
    Ok(spec.template.filter(|_| spec.replicas == Some(0)).map(|template| template.spec.requests()))
}

impl PodSpec {
    /// The scheduler's rule: the most that the pod needs at any one time, unless the pod states its own figure.
    fn requests(&self) -> Requests {
        let (mut lasting, mut peak) = (Requests::default(), Requests::default());
        for container in &self.init_containers {
            let running = lasting + container.resources.requests();
            peak = peak.combine(running, f64::max);
            if container.restart_policy.as_deref() == Some("Always") {
                lasting = running;
            }
        }
        let all = self.containers.iter().fold(lasting, |sum, container| sum + container.resources.requests());
        let all = all.combine(peak, f64::max);
        let own = |name| self.resources.requests.get(name).map(amount);
        Requests { cpu: own("cpu").unwrap_or(all.cpu), memory: own("memory").unwrap_or(all.memory), ..all }
    }
}

impl Resources {
    /// A limit stands in for a request that is not given.
    fn requests(&self) -> Requests {
        let mut sum = Requests::default();
        for (name, quantity) in self.limits.iter().chain(&self.requests).collect::<BTreeMap<_, _>>() {
            match name.as_str() {
                "cpu" => sum.cpu = amount(quantity),
                "memory" => sum.memory = amount(quantity),
                "gpu.intel.com/i915" | "gpu.intel.com/xe" => sum.gpus += amount(quantity),
                name if name.ends_with("/gpu") => sum.gpus += amount(quantity),
                _ => {}
            }
        }
        sum
    }
}

/// A quantity that is not valid, or is absurdly large, counts as 0.
fn amount(Quantity(text): &Quantity) -> f64 {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let number = text.trim_end_matches(char::is_alphabetic);
    let binary = BINARY.into_iter().zip(1..).map(|(suffix, power)| (suffix, 1024_f64.powi(power)));
    let decimal = DECIMAL.into_iter().zip(-3..).map(|(suffix, power)| (suffix, 1000_f64.powi(power)));
    let unit = binary.chain(decimal).find(|(suffix, _)| *suffix == &text[number.len()..]);
    let amount = number.parse::<f64>().ok().zip(unit).map(|(number, (_, unit))| number * unit);
    amount.filter(|amount| (0.0..1e19).contains(amount)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_reserves_the_most_that_it_needs_at_once() {
        let pod = json!({
            "initContainers": [
                {"restartPolicy": "Always", "resources": {"requests": {"cpu": "250m", "memory": "1e3"}}},
                {"resources": {"requests": {"cpu": "2", "memory": "1k"}}},
            ],
            "containers": [
                {"resources": {"requests": {"cpu": "0.5"}, "limits": {"cpu": "8", "memory": "2Ki", "nvidia.com/gpu": "1"}}},
                {"resources": {"requests": {"memory": "lots"}}},
            ],
        });
        let requests = serde_json::from_value::<PodSpec>(pod).unwrap().requests();
        assert_eq!(requests, Requests { cpu: 2.25, memory: 3048.0, gpus: 1.0 });
    }
}
