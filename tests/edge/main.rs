//! TLS, route policies and Ingress, through the real binary.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod annotations;
mod backends;
mod cache;
mod certificates;
mod docs;
mod outside;
mod policies;
mod stage;
mod tls_backends;
mod tls_files;
mod waiting_page;

use stage::Stage;
use support::with_cluster;

/// Runs each scenario on manifests as a test of its own, and all of them on one real API server.
macro_rules! on_both_stages {
    ($($module:ident::$scenario:ident),* $(,)?) => {
        mod on_manifests {
            $(#[tokio::test]
            async fn $scenario() {
                crate::$module::$scenario(&crate::Stage::files()).await;
            })*
        }

        #[test]
        fn the_same_on_a_cluster() {
            with_cluster(async |cluster| {
                cluster.install_crds().await;
                $(
                    println!("scenario: {}", stringify!($scenario));
                    Box::pin($module::$scenario(&Stage::Cluster(cluster))).await;
                )*
            });
        }
    };
}

on_both_stages![
    certificates::ingress_traffic_is_held_and_counted_by_service,
    certificates::secrets_are_served_by_name_and_rotate,
    certificates::a_host_gets_its_certificate_from_the_oldest_claim,
    certificates::an_ingress_speaks_to_a_backend_as_its_port_says,
    certificates::a_policy_sets_tls_to_the_backend,
    access::a_required_certificate_cannot_be_avoided,
    access::an_optional_certificate_is_passed_on_and_cannot_be_forged,
    access::a_new_ca_ends_old_sessions_and_connections,
    access::version_http2_and_redirect_follow_the_host,
    access::addresses_are_checked_before_anything_answers,
    access::access_rules_fail_closed,
    access::a_wildcard_policy_leaves_other_tenants_alone,
    annotations::client_certificates_are_verified_as_annotated,
    policies::a_faulty_policy_leaves_its_route_serving,
];
