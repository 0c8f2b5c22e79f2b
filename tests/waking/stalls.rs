//! A wake that is not getting on says why, and one that cannot heal stops holding requests.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::rig::{Rig, name_of, rare_probe, with_rig};
use crate::support::{
    LISTEN, NEVER_READY, Object, Pod, STATUS, Wakegate, deployment, endpoint_slice, eventually, respond, route,
    scaled_object_for, service, soon,
};

fn reporting(name: &str, status: &Value) -> Value {
    deployment(name, json!({}), &[(STATUS, &status.to_string())])
}

fn waiting(name: &str, reason: &str, message: &str, more: Value) -> Value {
    let state = json!({"waiting": {"reason": reason, "message": message}});
    let container =
        json!({"name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    reporting(name, &json!({"containerStatuses": [container.with(more)]}))
}

fn crashing(name: &str, reason: &str, code: u8, restarts: u8) -> Value {
    let last = json!({"terminated": {"reason": reason, "exitCode": code}});
    waiting(name, "CrashLoopBackOff", "back-off", json!({"restartCount": restarts, "lastState": last}))
}

#[test]
fn a_stalled_wake_says_why_everywhere() {
    with_rig("", async |rig| {
        let full =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes"});
        let unlisted_class = json!({"template": {"spec": {"priorityClassName": "gone"}}});
        let cases = [
            (reporting("crowded", &json!({"conditions": [full]})), "Unschedulable", "0/1 nodes", false),
            (waiting("typo", "ErrImagePull", "app:v9: not found", json!({})), "ImagePull", "app:v9", true),
            (
                waiting("secretless", "CreateContainerConfigError", "no Secret", json!({})),
                "ContainerConfig",
                "Secret",
                false,
            ),
            (waiting("mounting", "ContainerCreating", "", json!({})), "Pending", "has not started", false),
            (crashing("shaky", "Error", 1, 1), "CrashLoop", "code 1", false),
            (crashing("broken", "Error", 3, 4), "CrashLoop", "code 3", true),
            (crashing("greedy", "OOMKilled", 137, 4), "OutOfMemory", "out of memory", true),
            (deployment("refused", json!({}), &[]).spec(unlisted_class), "NoPod", "no PriorityClass", false),
        ];
        let cases = cases.map(async |(app, reason, detail, is_final)| {
            let name = name_of(&app).to_owned();
            rig.deploy(app).await;
            Box::pin(is_told(rig, &name, reason, detail, is_final)).await;
        });
        tokio::join!(
            join_all(cases),
            Box::pin(a_missing_scaled_object_is_told_until_nobody_waits(rig)),
            Box::pin(a_failing_probe_is_told_until_it_passes(rig)),
            Box::pin(the_fallback_answers_for_a_hopeless_app(rig)),
        );
    });
}

async fn is_told(rig: &Rig<'_>, app: &str, reason: &str, detail: &str, is_final: bool) {
    let held = rig.request(app);
    eventually(detail, async || rig.until_stalled(app, reason).await.contains(detail)).await;
    let labels = [("service_name", app), ("reason", reason)];
    assert_eq!(rig.gate().metrics().await.count("wakegate_wake_stalled", &labels), 1);
    rig.gate().wait_log(&["a wake is stalled", &format!("{app}.default"), reason]).await;
    eventually("the condition", async || {
        let condition = rig.until_condition(app, "WakeStalled", "True").await;
        condition["reason"] == reason && condition["message"].as_str().unwrap().contains(detail)
    })
    .await;
    rig.until_condition(app, "Ready", "True").await;
    eventually("the Event", async || {
        let events = rig.cluster.list("v1", "Event").await;
        events.iter().any(|event| event["involvedObject"]["name"] == app && event["reason"] == reason)
    })
    .await;
    if reason != "NoScaledObject" {
        let explain =
            Wakegate::command(["explain", &format!("{app}.test")]).env("KUBECONFIG", rig.cluster.kubeconfig());
        let explained = explain.run().await.success();
        assert!(explained.contains(&format!("stalled:  {reason}: ")) && explained.contains(detail), "{explained}");
    }
    if is_final {
        let reply = soon("the refusal", held).await.unwrap();
        assert_eq!((reply.status, reply.text().trim()), (503, "the app cannot start at the moment"));
    } else {
        assert_eq!(rig.status(app).await["wakes"][0]["stall"]["final"], false);
        assert!(!held.is_finished(), "{app} may still heal");
    }
}

async fn a_missing_scaled_object_is_told_until_nobody_waits(rig: &Rig<'_>) {
    rig.deploy_with(deployment("alone", json!({}), &[]), []).await;
    is_told(rig, "alone", "NoScaledObject", "default/alone", true).await;
    eventually("the wake to end", async || rig.status("alone").await["state"] == "asleep").await;
    let cleared = rig.until_condition("alone", "WakeStalled", "False").await;
    assert!(cleared["message"].as_str().unwrap().contains("NoScaledObject"));
    assert_eq!(rig.gate().metrics().await.value("wakegate_wake_stalled", &[("service_name", "alone")]), None);
}

async fn a_failing_probe_is_told_until_it_passes(rig: &Rig<'_>) {
    let probe = rare_probe(json!({"httpGet": {"path": "/ready", "port": "http"}}));
    rig.deploy(deployment("sick", probe, &[(LISTEN, "never"), (NEVER_READY, "")])).await;
    let held = rig.request("sick");
    let address = rig.kubelet.address_of("sick").await;
    let sick = Pod::builder().at(address).serve(async |_| respond(500, "no database"));
    is_told(rig, "sick", "ProbeFailed", "GET /ready answered 500", false).await;
    sick.kill().await;
    let _well = Pod::builder().at(address).start("well");
    assert_eq!(soon("the reply", held).await.unwrap().text(), "well");
    rig.until_condition("sick", "WakeStalled", "False").await;
    let wake = &rig.status("sick").await["wakes"][0];
    assert!(wake["tookSeconds"].is_number() && wake["stall"].is_object(), "the page keeps what delayed it: {wake}");
}

async fn the_fallback_answers_for_a_hopeless_app(rig: &Rig<'_>) {
    let spare = Pod::start("spare");
    let cold_start = json!({"fallback": {"service": {"name": "spare", "port": 80}}});
    let route = route("gone").spec(json!({"coldStart": cold_start, "timeouts": {"readiness": "1h"}}));
    let scaled_object = scaled_object_for("gone").spec(json!({"scaleTargetRef": {"name": "misspelt"}}));
    let others = [service("spare"), endpoint_slice("spare", &[spare.address()]), route, scaled_object];
    rig.deploy_with(deployment("gone", json!({}), &[]), others).await;
    eventually("the fallback", async || rig.status("gone").await["fallback"].is_string()).await;
    assert_eq!(soon("the reply", rig.request("gone")).await.unwrap().text(), "spare");
    assert!(rig.until_stalled("gone", "NoWorkload").await.contains("Deployment misspelt"));
}
