use std::cmp::Reverse;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::table::AmbiguousPath;
use super::*;
use crate::wake::Registry;

/// A rule as a manifest spells it: hosts, path prefixes, headers.
type PlainRule = (Vec<&'static str>, Vec<&'static str>, Vec<(&'static str, Option<&'static str>)>);

fn route(name: &str, created: i64, rules: Vec<Rule>) -> Arc<Route> {
    let id = RouteId { namespace: "default".into(), name: name.into(), kind: RouteKind::InterceptorRoute };
    Arc::new(Route::new(id, created, rules, None, Registry::new(true).counts(name)))
}

fn rule((hosts, paths, headers): &PlainRule) -> Rule {
    Rule::new(
        hosts.iter().map(|host| HostPattern::parse(host).unwrap()).collect(),
        paths.iter().map(|path| PathPattern::prefix(path).unwrap()).collect(),
        headers.iter().map(|(name, value)| HeaderMatch::parse(name, *value).unwrap()).collect(),
    )
}

fn table(routes: &[Arc<Route>]) -> Table {
    let mut table = Table::default();
    for route in routes {
        table.insert(route);
    }
    table
}

fn winner(table: &Table, host: &str, path: &str) -> Result<Option<String>, AmbiguousPath> {
    Ok(table.find(host, path, &HeaderMap::new())?.map(|found| found.route.id.name.to_string()))
}

/// The matching rules restated over plain strings, with no trie.
fn linear(routes: &[(i64, Vec<PlainRule>)], host: &str, path: &str, given: &[(&str, &str)]) -> Option<usize> {
    let host_rank = |pattern: &str| match pattern.strip_prefix('*') {
        Some("") => Some(0),
        Some(suffix) => (host.len() > suffix.len() && host.ends_with(suffix)).then_some(suffix.len()),
        None => (pattern == host).then_some(usize::MAX),
    };
    let path_rank = |prefix: &str| {
        let prefix = prefix.trim_matches('/');
        (prefix.is_empty() || format!("{path}/").starts_with(&format!("/{prefix}/"))).then_some(prefix.len())
    };
    let rank = |index: usize, created: i64, (hosts, paths, headers): &PlainRule| {
        let host = if hosts.is_empty() { 0 } else { hosts.iter().filter_map(|host| host_rank(host)).max()? };
        let path = if paths.is_empty() { 0 } else { paths.iter().filter_map(|path| path_rank(path)).max()? };
        let is_given = |(name, value): &(&str, Option<&str>)| {
            given.iter().any(|one| one.0 == *name && value.is_none_or(|value| value == one.1))
        };
        let with_values = headers.iter().filter(|header| header.1.is_some()).count();
        headers.iter().all(is_given).then_some((host, path, headers.len(), with_values, Reverse(created), index))
    };
    let ranks = routes
        .iter()
        .enumerate()
        .flat_map(|(index, (created, rules))| rules.iter().map(move |rule| rank(index, *created, rule)));
    ranks.flatten().max().map(|best| best.5)
}

fn plain_rule() -> impl Strategy<Value = PlainRule> {
    use prop::collection::vec;
    (
        vec(select(&["*", "a.test", "b.a.test", "*.test", "*.a.test", "*.b.a.test", "test"][..]), 0..3),
        vec(select(&["/", "/a", "a/", "/ab", "/a/b", "/a/b/c/", "/b"][..]), 0..3),
        vec((select(&["x", "y"][..]), select(&[None, Some("1"), Some("2")][..])), 0..3),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_trie_agrees_with_a_linear_matcher_through_edits(
        mut plain in prop::collection::vec((0i64..3, prop::collection::vec(plain_rule(), 0..3)), 1..10),
        removed in any::<prop::sample::Index>(),
        given in prop::collection::vec((select(&["x", "y"][..]), select(&["1", "2"][..])), 0..4),
    ) {
        let routes: Vec<_> = plain.iter().enumerate().map(|(index, (created, rules))| route(&index.to_string(), *created, rules.iter().map(rule).collect())).collect();
        let headers: HeaderMap = given.iter().map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value))).collect();
        let before = table(&routes);
        let mut after = before.clone();
        after.remove(removed.get(&routes));
        // The older table is checked after the edit, which must not show in it.
        for table in [&before, &after] {
            for host in ["a.test", "b.a.test", "c.b.a.test", "c.test", "test", "other", ""] {
                for path in ["/", "/a", "/a/", "/ab", "/abc", "/a/b/c", "/a/b/d", "/b/a"] {
                    let expected = linear(&plain, host, path, &given).map(|index| index.to_string());
                    let found = table.find(host, path, &headers).unwrap().map(|found| found.route.id.name.to_string());
                    prop_assert_eq!(&found, &expected, "{}{}", host, path);
                    let explained = table.explain(host, path, &headers).into_iter().find(|candidate| candidate.verdict == Verdict::Wins);
                    if let Some(winner) = &explained {
                        prop_assert!(table.shadowed_by(winner.route, winner.rule).is_none());
                    }
                    prop_assert_eq!(explained.map(|winner| winner.route.id.name.to_string()), expected);
                }
            }
            plain[removed.index(routes.len())].1.clear();
        }
    }
}

#[test]
fn a_path_whose_readings_disagree_is_refused() {
    let prefix = |name, path| route(name, 0, vec![rule(&(vec![], vec![path], vec![]))]);
    let table = table(&[prefix("public", "/public"), prefix("admin", "/admin"), prefix("spaced", "/a b")]);
    for path in [
        "/public/../admin",
        "/admin/..%2fpublic",
        "/public/%2e%2E/admin",
        "//admin",
        "/admin%2Fx",
        "/./admin",
        "/public//../admin",
    ] {
        assert_eq!(winner(&table, "a", path), Err(AmbiguousPath), "{path}");
    }
    for (path, expected) in [
        ("/public/a%2fb", "public"),
        ("/public/a/../b", "public"),
        ("/public//x", "public"),
        ("/public/.well-known", "public"),
        ("/%61dmin", "admin"),
        ("/admin/100%", "admin"),
        ("/a%20b", "spaced"),
    ] {
        assert_eq!(winner(&table, "a", path), Ok(Some(expected.into())), "{path}");
    }
}

#[test]
fn hosts_lose_their_port_case_and_trailing_dot() {
    for (given, expected) in [
        ("A.Test.:8080", Some("a.test")),
        ("a.test:", Some("a.test")),
        ("[0:0::1]:80", Some("[::1]")),
        ("a.test:80@b.test", None),
        ("a.test/b", None),
        ("a.test..", None),
        ("[::1", None),
    ] {
        assert_eq!(normalize_host(given).as_deref(), expected, "{given}");
    }
    assert_eq!(HostPattern::parse("*.A.test.:80"), Ok(HostPattern::Suffix("a.test".into())));
    assert_eq!(HostPattern::parse("::1"), Ok(HostPattern::Exact("[::1]".into())));
    assert!(["*a.test", "a.*.test", "http://a.test"].iter().all(|pattern| HostPattern::parse(pattern).is_err()));
}

#[test]
fn ingress_rules_are_exact_narrow_or_last() {
    let only = |name, host: HostPattern, path| route(name, 0, vec![Rule::new(vec![host], vec![path], vec![])]);
    let table = table(&[
        only("z-default", HostPattern::Any, PathPattern::last_resort()),
        only("z-prefix", HostPattern::Any, PathPattern::prefix("/foo").unwrap()),
        only("exact", HostPattern::Any, PathPattern::exact("/foo").unwrap()),
        only("slash", HostPattern::Any, PathPattern::exact("/bar/").unwrap()),
        only("root", HostPattern::Any, PathPattern::exact("/").unwrap()),
        only("label", HostPattern::parse("*.test").unwrap().one_label(), PathPattern::everything()),
    ]);
    for (host, path, expected) in [
        ("a", "/foo", "exact"),
        ("a", "/foo/", "z-prefix"),
        ("a", "/bar/", "slash"),
        ("a", "/bar", "z-default"),
        ("a", "/", "root"),
        ("a.test", "/x", "label"),
        ("b.a.test", "/x", "z-default"),
    ] {
        assert_eq!(winner(&table, host, path), Ok(Some(expected.into())), "{host}{path}");
    }
}

#[test]
fn thousands_of_hosts_come_and_go_and_older_tables_stay_as_they_were() {
    // Short names lie in their slot, and long ones beside it.
    let host = |number: usize| format!("{}{number}.test", "x".repeat(number % 50));
    let routes: Vec<_> = (0..6000)
        .map(|number| {
            let rule = Rule::new(vec![HostPattern::parse(&host(number)).unwrap()], vec![], vec![]);
            route(&number.to_string(), 0, vec![rule])
        })
        .collect();
    let first = table(&routes[..3000]);
    let mut second = first.clone();
    for (old, new) in routes[..2000].iter().zip(&routes[3000..]) {
        second.remove(old);
        second.insert(new);
    }
    let mut third = second.clone();
    routes[..1000].iter().chain(&routes[5000..]).for_each(|route| third.insert(route));
    for (table, absent) in [(first, [0..0, 3000..6000]), (second, [0..2000, 5000..6000]), (third, [1000..2000, 0..0])] {
        for number in 0..6000 {
            let expected = absent.iter().all(|range| !range.contains(&number)).then(|| number.to_string());
            assert_eq!(winner(&table, &host(number), "/"), Ok(expected));
        }
    }
}

#[test]
fn a_tie_between_kinds_is_explained_as_such() {
    let of_kind = |kind| {
        let id = RouteId { namespace: "default".into(), name: "shop".into(), kind };
        Arc::new(Route::new(id, 0, vec![rule(&(vec!["a"], vec![], vec![]))], None, Registry::new(true).counts("shop")))
    };
    let table = table(&[of_kind(RouteKind::Ingress), of_kind(RouteKind::InterceptorRoute)]);
    let candidates = table.explain("a", "/", &HeaderMap::new());
    assert_eq!(candidates[0].route.id.kind, RouteKind::InterceptorRoute);
    assert_eq!(
        candidates[1].verdict,
        Verdict::Loses("they have the same age and name, and the winner's kind comes first")
    );
}
