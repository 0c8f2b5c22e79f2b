//! The default pair, the certificate store and the CA folders, as read from disk.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustls::pki_types::CertificateDer;

use super::{DefaultPair, Error, Identity, Options, Roots, material};

/// One reading of the files.
pub(super) struct Files {
    pub default: Option<Identity>,
    /// By the certificate's path.
    store: BTreeMap<PathBuf, Identity>,
    /// CA files, and the store's certificates that have no key.
    authorities: BTreeMap<PathBuf, Vec<CertificateDer<'static>>>,
    by_name: HashMap<Box<str>, Identity>,
    /// Every certificate above: backends are trusted under any of them.
    pub roots: Roots,
    stamps: Vec<Stamp>,
}

impl Files {
    /// The first reading. A folder or default pair that cannot be read is fatal.
    pub fn load(options: &Options) -> Result<Self, Error> {
        let listing = Listing::new(options);
        if let Some((dir, error)) = listing.unreadable.first() {
            return Err(Error(format!("cannot read the certificate folder {}: {error}", dir.display())));
        }
        let default = read_default(options.default_pair.as_ref())?;
        Ok(Self::read(listing, default, None))
    }

    /// A new reading, if any file has changed. Whatever has become unusable keeps its last good version.
    pub fn reload(&self, options: &Options) -> Option<Self> {
        let listing = Listing::new(options);
        if listing.stamps == self.stamps {
            return None;
        }
        let default = read_default(options.default_pair.as_ref()).unwrap_or_else(|error| {
            tracing::warn!(%error, "keeping the last good default certificate");
            self.default.clone()
        });
        Some(Self::read(listing, default, Some(self)))
    }

    /// The certificate that has `name`, exactly or else by a wildcard.
    pub fn find(&self, name: &str) -> Option<&Identity> {
        self.by_name.get(name).or_else(|| self.by_name.get(format!("*.{}", name.split_once('.')?.1).as_str()))
    }

    pub fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.default.iter().chain(self.store.values())
    }

    fn read(listing: Listing, default: Option<Identity>, last: Option<&Self>) -> Self {
        let (pairs, lone) = pair_up(&listing.store);
        let mut store = BTreeMap::new();
        for (certificate, key) in pairs {
            let identity = read_pair(certificate, key)
                .inspect_err(|error| tracing::warn!(%error, "a certificate in the store is unusable"))
                .ok()
                .or_else(|| last?.store.get(certificate).cloned());
            store.extend(identity.map(|identity| (certificate.to_owned(), identity)));
        }

        let mut authorities = BTreeMap::new();
        for path in lone.into_iter().chain(listing.authorities.iter().map(PathBuf::as_path)) {
            let found = read(path)
                .and_then(|pem| material::certificates(&pem))
                .inspect_err(|error| tracing::warn!(file = %path.display(), %error, "not a CA file"))
                .ok()
                .or_else(|| last?.authorities.get(path).cloned());
            authorities.extend(found.map(|found| (path.to_owned(), found)));
        }

        for (dir, error) in &listing.unreadable {
            tracing::warn!(folder = %dir.display(), %error, "keeping the certificates of an unreadable folder");
            if let Some(last) = last {
                store.extend(under(&last.store, dir));
                authorities.extend(under(&last.authorities, dir));
            }
        }

        // Later ones win: the store over the default pair, and a renewal over what it replaces.
        let mut by_expiry: Vec<_> = store.values().collect();
        by_expiry.sort_by_key(|identity| identity.not_after());
        let identities = || default.iter().chain(by_expiry.iter().copied());
        let by_name =
            identities().flat_map(|identity| identity.names().map(|name| (name.into(), identity.clone()))).collect();
        let chains = identities().flat_map(|identity| &identity.key().cert);
        let roots = Roots::of_files(chains.chain(authorities.values().flatten()));
        Self { default, store, authorities, by_name, roots, stamps: listing.stamps }
    }
}

fn under<'a, T: Clone>(files: &'a BTreeMap<PathBuf, T>, dir: &'a Path) -> impl Iterator<Item = (PathBuf, T)> + 'a {
    files.iter().filter(move |(path, _)| path.starts_with(dir)).map(|(path, value)| (path.clone(), value.clone()))
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(|error| Error(format!("cannot read {}: {error}", path.display())))
}

fn read_pair(certificate: &Path, key: &Path) -> Result<Identity, Error> {
    Identity::from_pem(&read(certificate)?, &read(key)?)
        .map_err(|error| Error(format!("{} with {}: {error}", certificate.display(), key.display())))
}

fn read_default(pair: Option<&DefaultPair>) -> Result<Option<Identity>, Error> {
    pair.filter(|pair| pair.required || pair.certificate.exists() || pair.key.exists())
        .map(|pair| read_pair(&pair.certificate, &pair.key))
        .transpose()
}

/// Splits the store into (certificate, key) pairs and certificates without a key.
fn pair_up(paths: &[PathBuf]) -> (Vec<(&Path, &Path)>, Vec<&Path>) {
    fn stem<'a>(path: &'a Path, suffixes: [&str; 2]) -> Option<&'a [u8]> {
        let path = path.as_os_str().as_encoded_bytes();
        suffixes.iter().find_map(|suffix| path.strip_suffix(suffix.as_bytes()))
    }
    let mut keys = HashMap::new();
    let mut certificates = Vec::new();
    for path in paths.iter().map(PathBuf::as_path) {
        if let Some(stem) = stem(path, ["-key.pem", ".key"]) {
            keys.insert(stem, path);
        } else if let Some(stem) = stem(path, [".pem", ".crt"]) {
            certificates.push((stem, path));
        }
    }
    let (mut pairs, mut lone) = (Vec::new(), Vec::new());
    for (stem, certificate) in certificates {
        match keys.get(stem) {
            Some(key) => pairs.push((certificate, *key)),
            None => lone.push(certificate),
        }
    }
    (pairs, lone)
}

/// A path, with the inode, size and change time of the file behind any symlinks.
type Stamp = (PathBuf, Option<(u64, u64, i64, i64)>);

/// The files that exist now. Stamps are taken before reading, so a write in between is seen next time.
struct Listing {
    store: Vec<PathBuf>,
    authorities: Vec<PathBuf>,
    unreadable: Vec<(PathBuf, io::Error)>,
    stamps: Vec<Stamp>,
}

impl Listing {
    fn new(options: &Options) -> Self {
        let mut unreadable = Vec::new();
        let store = walk(&options.store_dirs, &mut unreadable);
        let authorities = walk(&options.ca_dirs, &mut unreadable);
        let default = options.default_pair.iter().flat_map(|pair| [&pair.certificate, &pair.key]);
        let stamps = default
            .chain(&store)
            .chain(&authorities)
            .map(|path| {
                let file = fs::metadata(path).ok();
                (path.clone(), file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
            })
            .collect();
        Self { store, authorities, unreadable, stamps }
    }
}

/// Every file under `dirs`, sorted, following symlinks.
fn walk(dirs: &[PathBuf], unreadable: &mut Vec<(PathBuf, io::Error)>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut seen = HashSet::new();
    let mut pending = dirs.to_vec();
    while let Some(dir) = pending.pop() {
        if fs::canonicalize(&dir).is_ok_and(|real| !seen.insert(real)) {
            continue;
        }
        let entries = match fs::read_dir(&dir) {
            Ok(entries) => entries,
            Err(error) => {
                unreadable.push((dir, error));
                continue;
            }
        };
        // The kubelet keeps a volume's real files under `..data` and `..TIMESTAMP`, and links to them.
        let visible = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".."));
        for path in visible.map(|entry| entry.path()) {
            if path.is_dir() {
                pending.push(path);
            } else if path.is_file() {
                files.push(path);
            }
        }
    }
    files.sort();
    files
}
