//! The examples in the manual are valid, with what their text assumes around them.

use serde_json::{Value, json};

use crate::stage::*;
use crate::support::*;

fn examples(page: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(repository(&format!("docs/{page}.md"))).unwrap();
    text.split("```yaml\n").skip(1).flat_map(|rest| yaml(rest.split_once("```").unwrap().0)).collect()
}

#[tokio::test]
async fn the_examples_pass_check() {
    let authority = Authority::new("ca");
    let identity = authority.issue(&["shop.example.com"]);
    let secrets = ["shop-tls", "admin-tls", "gate-tls"].map(|name| tls_secret(name, &identity));
    let authorities = ["staff-ca", "internal-ca"].map(|name| ca_secret(name, &authority));
    for (page, services, routes) in [
        ("policies", &[][..], &["shop", "cart", "search"][..]),
        ("tls", &[], &["admin"]),
        ("recipes", &["model", "blog"], &[]),
        ("ingress", &["shop"], &[]),
    ] {
        let examples = examples(page);
        assert!(examples.iter().any(|object| object["kind"] == json!("RoutePolicy")), "{page}");
        let manifests = Manifests::new(examples.into_iter().chain(secrets.clone()).chain(authorities.clone()));
        manifests.apply(services.iter().map(|name| service(name)));
        manifests.apply(routes.iter().flat_map(|name| workload(name, &[])));
        let report = Wakegate::command(["check", "--ingress-class", CLASS]).arg(manifests.path()).run().await.success();
        assert!(!report.contains("warning:"), "{page}: {report}");
    }
}
