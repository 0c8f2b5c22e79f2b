//! What a pod's status says about why it is not ready. No I/O.

use super::pod::{ContainerStatus, Pod};
use super::pods::Pods;
use crate::wake::{Stall, StallReason};

/// An app often crashes once or twice while its database wakes too. After this many restarts, the kubelet waits 40
/// seconds or more before the next.
const HOPELESS_RESTARTS: u32 = 3;
/// Registries say one of these when trying again cannot help.
const LASTING_PULL_ERRORS: [&str; 4] = ["not found", "manifest unknown", "unauthorized", "denied"];

/// The stall of an app whose every pod is stalled, given how to judge one. It is final only if it is for all of them.
pub fn stall_of_all(pods: &Pods, stall_of: impl Fn(&Pod) -> Option<Stall>) -> Option<Stall> {
    let stalls: Vec<Stall> = pods.live().map(stall_of).collect::<Option<_>>()?;
    let is_final = !pods.is_partial && stalls.iter().all(|stall| stall.is_final);
    stalls.into_iter().next().map(|stall| stall.final_if(is_final))
}

/// A failure that the scheduler or the kubelet has reported.
pub fn stall_of_pod(pod: &Pod) -> Option<Stall> {
    let name = &pod.metadata.name;
    if let Some(unscheduled) = pod.condition("PodScheduled").filter(|scheduled| scheduled.status == "False") {
        // It is never final, because a node may be on its way.
        let why = unscheduled.message.as_deref().unwrap_or("no node has room");
        return Some(StallReason::Unschedulable.because(format!("pod {name} cannot be scheduled: {why}")));
    }
    pod.statuses().find_map(|status| stall_of_container(&format!("container {} of pod {name}", status.name), status))
}

fn stall_of_container(container: &str, status: &ContainerStatus) -> Option<Stall> {
    let waiting = status.state.waiting.as_ref();
    let reason = waiting.and_then(|waiting| waiting.reason.as_deref()).unwrap_or_default();
    let message = waiting.and_then(|waiting| waiting.message.as_deref()).unwrap_or(reason);
    let pull = || StallReason::ImagePull.because(format!("{container} cannot get its image: {message}"));
    match reason {
        "InvalidImageName" | "ErrImageNeverPull" => Some(pull().final_if(true)),
        "ErrImagePull" | "ImagePullBackOff" => {
            let message = message.to_lowercase();
            Some(pull().final_if(LASTING_PULL_ERRORS.iter().any(|words| message.contains(words))))
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            Some(StallReason::ContainerConfig.because(format!("{container} cannot be created: {message}")))
        }
        _ => {
            let is_backing_off = reason == "CrashLoopBackOff";
            let failed = status.state.terminated.as_ref().filter(|ended| ended.exit_code != 0);
            let ended = failed.or(status.last_state.terminated.as_ref().filter(|_| is_backing_off))?;
            let (code, restarts) = (ended.exit_code, status.restart_count);
            let stall = if ended.reason.as_deref() == Some("OOMKilled") {
                StallReason::OutOfMemory.because(format!("{container} ran out of memory (restarts: {restarts})"))
            } else {
                StallReason::CrashLoop.because(format!("{container} exited with code {code} (restarts: {restarts})"))
            };
            Some(stall.final_if(restarts >= HOPELESS_RESTARTS))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(state: &Value, restarts: u32) -> Pod {
        let last = json!({"terminated": {"exitCode": 2}});
        let status = json!({"name": "setup", "state": state, "lastState": last, "restartCount": restarts});
        serde_json::from_value(json!({"status": {"initContainerStatuses": [status]}})).unwrap()
    }

    fn verdict(items: Vec<Pod>) -> Option<(StallReason, bool)> {
        let mut pods = Pods::default();
        pods.items = items;
        stall_of_all(&pods, stall_of_pod).map(|stall| (stall.reason, stall.is_final))
    }

    #[test]
    fn a_stall_is_final_only_when_no_pod_can_recover() {
        let looping = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        let slow_registry = json!({"waiting": {"reason": "ErrImagePull", "message": "i/o timeout"}});
        assert_eq!(verdict(vec![pod(&looping, 1)]), Some((StallReason::CrashLoop, false)));
        assert_eq!(verdict(vec![pod(&looping, 3)]), Some((StallReason::CrashLoop, true)));
        assert_eq!(verdict(vec![pod(&slow_registry, 0), pod(&looping, 3)]), Some((StallReason::ImagePull, false)));
        assert_eq!(verdict(vec![pod(&looping, 3), pod(&json!({"running": {}}), 3)]), None);
        assert_eq!(verdict(vec![pod(&json!({"terminated": {"exitCode": 0}}), 3)]), None);
    }
}
