//! A folder of manifests that a test edits while the binary watches it.

use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Replaces a file in one step, so that no reader sees half of it.
pub fn write_atomically(path: &Path, contents: impl AsRef<[u8]>) {
    let folder = path.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    let draft = tempfile::NamedTempFile::new_in(folder).unwrap();
    fs::write(&draft, contents).unwrap();
    draft.persist(path).unwrap();
}

pub struct Manifests {
    folder: TempDir,
    objects: Mutex<Vec<Value>>,
}

impl Manifests {
    pub fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        let manifests = Self { folder: tempfile::tempdir().unwrap(), objects: Mutex::default() };
        manifests.apply(objects);
        manifests
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Adds objects, or replaces those of the same kind, namespace and name, as one change.
    pub fn apply(&self, changes: impl IntoIterator<Item = Value>) {
        let mut objects = self.objects.lock();
        for change in changes {
            match objects.iter_mut().find(|old| same_object(old, &change)) {
                Some(old) => *old = change,
                None => objects.push(change),
            }
        }
        self.save(&objects);
    }

    /// Removes the object of the same kind, namespace and name.
    pub fn delete(&self, object: &Value) {
        let mut objects = self.objects.lock();
        let at = objects.iter().position(|old| same_object(old, object));
        objects.remove(at.expect("the object to delete was applied"));
        self.save(&objects);
    }

    /// Writes a file of the test's own beside the applied objects.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        write_atomically(&path, contents);
        path
    }

    fn save(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.write("objects.json", list.to_string());
    }
}

fn same_object(one: &Value, other: &Value) -> bool {
    one["metadata"]["name"] == other["metadata"]["name"]
        && one["metadata"]["namespace"] == other["metadata"]["namespace"]
        && one["kind"] == other["kind"]
}
