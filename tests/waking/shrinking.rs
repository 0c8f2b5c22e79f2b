//! When an app shrinks, the pods that have long requests are the last to go.

use serde_json::{Value, json};

use crate::rig::{Rig, name_of, with_rig};
use crate::support::{Object, Tool, deployment, eventually};

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const OFTEN: &str = "scaler.extraEnv[0].name=WAKEGATE_DELETION_COST_INTERVAL,scaler.extraEnv[0].value=100ms";

async fn costs(rig: &Rig<'_>, app: &str) -> Vec<(String, Value)> {
    let pods = rig.kubelet.pods(app).await;
    pods.iter().map(|pod| (name_of(pod).to_owned(), pod["metadata"]["annotations"][COST].clone())).collect()
}

/// Deploys four pods, and leaves one request open on one of them.
async fn make_busy(rig: &Rig<'_>, app: Value) -> tokio::task::JoinHandle<crate::support::Reply> {
    let name = name_of(&app).to_owned();
    rig.deploy(app.spec(json!({"replicas": 4}))).await;
    eventually("four ready pods", async || rig.status(&name).await["readyPods"] == 4).await;
    let request = tokio::spawn(rig.gate().get(&format!("{name}.test"), "/wait"));
    rig.gate().wait_in_flight(&name, 1).await;
    request
}

#[test]
fn the_busy_pod_is_the_one_that_stays_and_anothers_cost_is_left_alone() {
    with_rig(OFTEN, async |rig| {
        let _theirs = make_busy(rig, deployment("theirs", json!({}), &[(COST, "7")])).await;
        let app = deployment("shop", json!({}), &[]);
        let request = make_busy(rig, app.clone()).await;
        let marked = async || costs(rig, "shop").await.into_iter().find(|(_, cost)| cost == "100");
        let (busy, _) = eventually("a cost on the busy pod", marked).await;

        // With one pod left there is no choice to make, so the cost goes too.
        rig.cluster.patch(&app, &json!({"spec": {"replicas": 1}})).await;
        eventually("only that pod to stay", async || costs(rig, "shop").await == [(busy.clone(), Value::Null)]).await;
        assert!(!request.is_finished());
        assert!(costs(rig, "theirs").await.iter().all(|(_, cost)| cost == "7"));

        let token = rig.cluster.token("wakegate", "wakegate-scaler").await;
        let (kubectl, token, pod) = (Tool::new("kubectl"), format!("--token={token}"), format!("pod/{busy}"));
        for change in
            [r#"{"spec":{"containers":[{"name":"app","image":"b"}]}}"#, r#"{"metadata":{"labels":{"a":"b"}}}"#]
        {
            let refused = rig.cluster.run(&kubectl, &["patch", &pod, "--patch", change, &token]).await;
            assert!(refused.stderr.contains("only a pod's deletion cost"), "{}", refused.stderr);
        }
    });
}
