//! Handshakes in memory, between the connector and the acceptor.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::*;

struct Authority(CertifiedIssuer<'static, KeyPair>);

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    fn new(name: &str) -> Self {
        Self::with(params(name))
    }

    fn with(mut params: CertificateParams) -> Self {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn roots(&self) -> Roots {
        Roots::from_pem(self.0.pem().as_bytes()).unwrap()
    }

    fn itself(&self) -> Identity {
        Identity::from_pem(self.0.pem().as_bytes(), self.0.key().serialize_pem().as_bytes()).unwrap()
    }

    fn pem(&self, params: &CertificateParams) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    fn issue(&self, params: &CertificateParams) -> Identity {
        let (chain, key) = self.pem(params);
        Identity::from_pem(chain.as_bytes(), key.as_bytes()).unwrap()
    }
}

/// Connects to `a.test`, which is served with `host`.
async fn handshake(host: HostTls, trust: Roots, client: Option<Identity>) -> std::io::Result<Session> {
    let tls = Tls::load(Options::default()).unwrap();
    let mut hosts = Hosts::default();
    hosts.insert("a.test", Arc::new(host));
    let acceptor = tls.acceptor(Arc::new(ArcSwap::from_pointee(hosts))).unwrap();
    let (connector, backend) = (tls.connector(), BackendTls::new(Some(trust), None, client).unwrap());
    let (near, far) = tokio::io::duplex(1 << 16);
    let (client, server) =
        tokio::join!(connector.connect("a.test", Alpn::Either, Some(&backend), near), acceptor.accept(far));
    client?;
    Ok(server?.1)
}

fn requiring(authority: &Authority) -> HostTls {
    HostTls { client_auth: Some(ClientAuth::require(authority.roots())), ..HostTls::default() }
}

#[tokio::test]
async fn routes_that_share_a_host_each_keep_their_own_ca() {
    let (servers, staff, robots) = (Authority::new("servers"), Authority::new("staff"), Authority::new("robots"));
    let (admin, api) = (requiring(&staff), requiring(&robots));
    let public = HostTls { certificate: Some(servers.issue(&params("a.test"))), ..HostTls::default() };
    let host = HostTls::shared([Some(&admin), Some(&public), Some(&api), None]);

    let robot = handshake(host.clone(), servers.roots(), Some(robots.issue(&params("r2")))).await.unwrap();
    assert!(api.admit(Some(&robot), true).unwrap().is_some());
    assert_eq!(admin.admit(Some(&robot), true), Err(Unmet::NoCertificate));
    assert_eq!(public.admit(Some(&robot), true), Ok(None));
    assert_eq!(requiring(&servers).admit(Some(&robot), true), Err(Unmet::OtherHandshake));

    let anonymous = handshake(host, servers.roots(), None).await.unwrap();
    assert_eq!(public.admit(Some(&anonymous), true), Ok(None));
    assert_eq!(api.admit(Some(&anonymous), true), Err(Unmet::NoCertificate));
}

#[tokio::test]
async fn a_name_in_a_client_certificate_cannot_pose_as_another_field() {
    let authority = Authority::new("ca");
    let mut client = params("a");
    client.distinguished_name = rcgen::DistinguishedName::new();
    client.distinguished_name.push(DnType::OrganizationName, "Zoë");
    client.distinguished_name.push(DnType::CommonName, "x\",CN=admin;\n");
    client.subject_alt_names = vec![SanType::URI("spiffe://a/b;DNS=admin".try_into().unwrap())];
    let host = HostTls { certificate: Some(authority.issue(&params("a.test"))), ..requiring(&authority) };

    let session = handshake(host.clone(), authority.roots(), Some(authority.issue(&client))).await.unwrap();
    let identity = host.admit(Some(&session), true).unwrap().unwrap().to_str().unwrap();
    let expected = "Subject=\"CN=x%22%2CCN%3Dadmin%3B%0A,O=Zo%C3%AB\";URI=spiffe://a/b%3BDNS%3Dadmin";
    assert_eq!(identity.split_once(';').unwrap().1, expected);
}

#[tokio::test]
async fn a_trusted_self_signed_certificate_still_needs_its_name_and_dates() {
    let mut expired = params("a.test");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (params, accepted) in [(params("a.test"), true), (params("b.test"), false), (expired, false)] {
        let backend = Authority::with(params);
        let host = HostTls { certificate: Some(backend.itself()), ..HostTls::default() };
        assert_eq!(handshake(host, backend.roots(), None).await.is_ok(), accepted);
    }
}

#[tokio::test]
async fn a_loaded_certificate_that_is_no_ca_is_trusted_but_cannot_sign() {
    let leaf = Authority(CertifiedIssuer::self_signed(params("a.test"), KeyPair::generate().unwrap()).unwrap());
    let mut forged = params("a.test");
    forged.distinguished_name.push(DnType::OrganizationName, "forged");
    for (identity, accepted) in [(leaf.itself(), true), (leaf.issue(&forged), false)] {
        let host = HostTls { certificate: Some(identity), ..HostTls::default() };
        assert_eq!(handshake(host, Roots::of_files([leaf.0.der()]), None).await.is_ok(), accepted);
    }
}

#[test]
fn pem_reads_as_people_save_it_and_errors_never_quote_a_key() {
    let authority = Authority::new("ca");
    let (chain, key) = authority.pem(&params("A.test"));
    let clean = Identity::from_pem(chain.as_bytes(), key.as_bytes()).unwrap();
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let combined = format!("Bag Attributes\n{key}\n{}", chain.trim_end());
    assert_eq!(Identity::from_pem(windows(&chain).as_bytes(), windows(&key).as_bytes()).unwrap(), clean);
    assert_eq!(Identity::from_pem(combined.as_bytes(), combined.as_bytes()).unwrap(), clean);
    assert_eq!(format!("{clean:?}"), r#"Identity { names: ["a.test"], .. }"#);

    let other_key = authority.pem(&params("b.test")).1;
    for (chain, key, expected) in [
        (chain.as_str(), other_key.as_str(), "the private key does not belong to the first certificate"),
        (&chain, &key.replace('\n', " "), "no private key in PEM form was found"),
        (&chain, &key.replace("PRIVATE", "ENCRYPTED PRIVATE"), "the private key is encrypted"),
        (&key, &key, "no certificate in PEM form was found"),
        (&chain[..200], &key, "the certificate's PEM text is damaged or cut short"),
    ] {
        assert_eq!(Identity::from_pem(chain.as_bytes(), key.as_bytes()).unwrap_err().to_string(), expected);
    }
}

#[test]
fn the_store_keeps_a_pair_through_a_half_written_renewal_and_drops_a_removed_one() {
    let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::new("ca"));
    let write = |name: &str, text: &str| {
        fs::write(folder.path().join("draft"), text).unwrap();
        fs::rename(folder.path().join("draft"), folder.path().join(name)).unwrap();
    };
    let (old, new) = (authority.pem(&params("a.test")), authority.pem(&params("a.test")));
    let identity = |(chain, key): &(String, String)| Identity::from_pem(chain.as_bytes(), key.as_bytes()).ok();
    write("a.pem", &old.0);
    write("a.key", &old.1);
    std::os::unix::fs::symlink(".", folder.path().join("loop")).unwrap();
    let tls = Tls::load(Options { store_dirs: vec![folder.path().into()], ..Options::default() }).unwrap();
    let served = || {
        tls.reload();
        tls.0.files.load().find("a.test").cloned()
    };

    write("a.pem", &new.0);
    assert_eq!(served(), identity(&old));
    write("a.key", &new.1);
    assert_eq!(served(), identity(&new));
    fs::remove_file(folder.path().join("a.pem")).unwrap();
    assert_eq!(served(), None);
}

#[test]
fn hosts_follow_the_precedence_of_routing() {
    let settings: Vec<Arc<HostTls>> = (0..5).map(|_| Arc::default()).collect();
    let mut hosts = Hosts::default();
    hosts.insert("A.b.test.", settings[0].clone());
    hosts.insert_one_label("*.b.test", settings[1].clone());
    hosts.insert("*.c.b.test", settings[2].clone());
    hosts.insert("*.test", settings[3].clone());
    hosts.insert("*", settings[4].clone());
    for (name, expected) in
        [("a.b.test", 0), ("c.b.test", 1), ("x.y.c.b.test", 2), ("x.y.b.test", 3), ("test", 4), ("", 4)]
    {
        assert!(Arc::ptr_eq(hosts.find(name).unwrap(), &settings[expected]), "{name}");
    }
}
