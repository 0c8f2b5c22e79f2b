//! Finds manifest files, and tells when they change.

use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Every file to read, in a fixed order. A file that links reach twice is listed once.
pub fn files(paths: &[PathBuf]) -> Vec<(PathBuf, io::Result<Metadata>)> {
    let mut walk = Walk::default();
    for path in paths {
        walk.visit(path, true);
    }
    walk.found
}

/// What tells one state of a file from another.
#[derive(Clone, PartialEq)]
pub struct Stamp {
    inode: u64,
    length: u64,
    changed: (i64, i64),
    modified: Option<SystemTime>,
}

pub type Stamps = BTreeMap<PathBuf, Option<Stamp>>;

/// Equal results mean that no file was added, removed, replaced or written.
pub fn stamps(paths: &[PathBuf]) -> Stamps {
    let stamp = |file: Metadata| Stamp {
        inode: file.ino(),
        length: file.len(),
        changed: (file.ctime(), file.ctime_nsec()),
        modified: file.modified().ok(),
    };
    // A pipe can be read only once, so it never counts as changed.
    files(paths).into_iter().map(|(path, file)| (path, file.ok().filter(Metadata::is_file).map(stamp))).collect()
}

/// Whether a file has been emptied in place, as a shell's `>` does before its command has written anything.
pub fn is_any_truncated(before: &Stamps, now: &Stamps) -> bool {
    now.iter().any(|(path, stamp)| match (before.get(path), stamp) {
        (Some(Some(before)), Some(now)) => before.inode == now.inode && before.length > 0 && now.length == 0,
        _ => false,
    })
}

#[derive(Default)]
struct Walk {
    found: Vec<(PathBuf, io::Result<Metadata>)>,
    visited: HashSet<(u64, u64)>,
}

impl Walk {
    fn visit(&mut self, path: &Path, named: bool) {
        let wanted = named || is_manifest(path);
        match path.metadata() {
            Ok(entry) if entry.is_dir() && self.is_new(&entry) => self.enter(path),
            // A pipe is read only when it is named: one found in a folder might never end.
            Ok(entry) if wanted && (named || entry.is_file()) && self.is_new(&entry) => {
                self.found.push((path.into(), Ok(entry)));
            }
            Err(error) if wanted => self.found.push((path.into(), Err(error))),
            _ => {}
        }
    }

    fn is_new(&mut self, entry: &Metadata) -> bool {
        self.visited.insert((entry.dev(), entry.ino()))
    }

    fn enter(&mut self, folder: &Path) {
        let names = folder
            .read_dir()
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>());
        match names {
            Ok(mut names) => {
                // Hidden entries are editors' leftovers, `.git`, and a volume's `..data`.
                names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
                names.sort();
                for name in names {
                    self.visit(&folder.join(name), false);
                }
            }
            Err(error) => self.found.push((folder.into(), Err(error))),
        }
    }
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}
