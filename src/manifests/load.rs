//! Turns documents into the same updates that a cluster would send.

use std::collections::hash_map::Entry;
use std::fmt;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use serde_json::Value;

use super::{documents, schema, walk};
use crate::api::values::is_name;
use crate::model::{Decoder, Id, Key, Kind, Metadata, Object, Update};
use crate::store::{Scope, Subscription};

/// Something that `kubectl apply` would have refused.
#[derive(Debug)]
pub struct Mistake {
    pub file: PathBuf,
    /// The object's kind and name, as far as they are known.
    pub object: Option<String>,
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.file.display())?;
        if let Some(object) = &self.object {
            write!(f, "{object}: ")?;
        }
        f.write_str(&self.message)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", summary(.0))]
    Mistakes(Vec<Mistake>),
    #[error("cannot start a thread for the manifests: {0}")]
    Thread(std::io::Error),
}

/// The first few mistakes, on one line.
fn summary(mistakes: &[Mistake]) -> String {
    const SHOWN: usize = 3;
    let mut parts: Vec<_> = mistakes.iter().take(SHOWN).map(Mistake::to_string).collect();
    if mistakes.len() > SHOWN {
        parts.push(format!("and {} more, which `wakegate check` lists", mistakes.len() - SHOWN));
    }
    parts.join("; ")
}

#[derive(Default)]
pub struct Loaded {
    pub updates: Vec<Update>,
    pub mistakes: Vec<Mistake>,
}

impl Loaded {
    pub fn into_result(self) -> Result<Vec<Update>, Error> {
        if self.mistakes.is_empty() { Ok(self.updates) } else { Err(Error::Mistakes(self.mistakes)) }
    }
}

pub struct Loader {
    pub subscriptions: Vec<Subscription>,
    pub decoder: Decoder,
}

impl Loader {
    /// Reads everything under `paths`, and tells `found` which file each object is in.
    pub fn load(&self, paths: &[PathBuf], mut found: impl FnMut(&Id, &Path)) -> Loaded {
        let (files, states): (Vec<_>, Vec<_>) = walk::files(paths).into_iter().unzip();
        let mut pass = Pass { loader: self, loaded: Loaded::default(), defined: HashMap::default() };
        for (file, state) in files.iter().zip(states) {
            let bytes = state.and_then(|_| std::fs::read(file)).map_err(|error| error.to_string());
            if let Err(message) =
                bytes.and_then(|bytes| documents::parse(&bytes, |document| pass.document(file, document)))
            {
                pass.mistake(file, None, message);
            }
        }
        for (id, (file, _)) in &pass.defined {
            found(id, file);
        }
        pass.loaded
    }

    /// Loads one file's bytes.
    #[cfg(any(test, fuzzing))]
    pub fn load_bytes(&self, file: &Path, bytes: &[u8]) -> Loaded {
        let mut pass = Pass { loader: self, loaded: Loaded::default(), defined: HashMap::default() };
        if let Err(message) = documents::parse(bytes, |document| pass.document(file, document)) {
            pass.mistake(file, None, message);
        }
        pass.loaded
    }
}

struct Pass<'a> {
    loader: &'a Loader,
    loaded: Loaded,
    /// Where each object was first seen, and a hash of it.
    defined: HashMap<Id, (&'a Path, u64)>,
}

impl<'a> Pass<'a> {
    fn mistake(&mut self, file: &Path, object: Option<&str>, message: String) {
        self.loaded.mistakes.push(Mistake { file: file.into(), object: object.map(Into::into), message });
    }

    fn document(&mut self, file: &'a Path, mut document: Value) {
        if let Value::Array(items) = document {
            // Lists of other things, such as JSON patches, are no concern of ours.
            return items.into_iter().filter(Value::is_object).for_each(|item| self.document(file, item));
        }
        if !document.is_object() {
            return self.mistake(file, None, "items: expected Kubernetes objects".into());
        }
        let items = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
        if let Some(item_kind) = items
            && let Some(Value::Array(items)) = document.get_mut("items").map(Value::take)
        {
            for mut item in items {
                // The API server's own lists leave these out of their items.
                if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                    fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
                    fields.entry("apiVersion").or_insert_with(|| document["apiVersion"].clone());
                }
                self.document(file, item);
            }
            return;
        }
        let label = label(&document);
        let messages = match identify(&document, &self.loader.subscriptions) {
            Ok(Some(kind)) => self.object(file, kind, &document).err().unwrap_or_default(),
            Ok(None) => Vec::new(),
            Err(message) => vec![message],
        };
        for message in messages {
            self.mistake(file, Some(&label), message);
        }
    }

    fn object(&mut self, file: &'a Path, kind: Kind, document: &Value) -> Result<(), Vec<String>> {
        let Loader { subscriptions, decoder } = self.loader;
        let namespace = namespace(document);
        let name = document["metadata"]["name"].as_str().unwrap_or_default();
        let mut wanted = subscriptions
            .iter()
            .filter(|to| to.kind.name() == kind.name() && to.covers(namespace))
            .filter(|to| !matches!(&to.scope, Scope::Object(key) if key.name() != name))
            .peekable();
        if wanted.peek().is_none() {
            return Ok(());
        }

        let mut messages = schema::validate(kind, document);
        for (field, text) in [("name", name), ("namespace", namespace)] {
            if messages.is_empty() && !is_name(text) {
                messages.push(format!(
                    "metadata.{field}: expected lower-case letters, digits, '-' and '.', found {text:?}"
                ));
            }
        }
        if !messages.is_empty() {
            // The object is kept as a placeholder, so that objects which name it do not report it as missing.
            let id = (kind, Key::new(namespace, name));
            self.loaded.updates.push(Update { id, object: Object::Ignored, fingerprint: 0, error: None, json: None });
            return Err(messages);
        }
        let json = document.to_string();
        let metadata = Metadata::of(&json).map_err(|error| vec![format!("metadata: {error}")])?;
        let hash = self.defined.hasher().hash_one(&json);
        match self.defined.entry((kind, metadata.key(kind))) {
            Entry::Vacant(entry) => _ = entry.insert((file, hash)),
            Entry::Occupied(entry) if entry.get().1 == hash => return Ok(()),
            Entry::Occupied(entry) => {
                return Err(vec![format!("is also defined, differently, in {}", entry.get().0.display())]);
            }
        }
        for to in wanted {
            if !matches!(&to.scope, Scope::Service(key) if metadata.service_name() != Some(key.name())) {
                let mut update = decoder.decode(to.kind, &metadata, &json);
                let error = update.error.take();
                self.loaded.updates.push(update);
                if let Some(error) = error {
                    return Err(vec![error]);
                }
            }
        }
        Ok(())
    }
}

/// The document's kind, if it is one that we read. A near miss is a mistake, because ignoring it
/// would silently drop a route or an access rule.
fn identify(document: &Value, wanted: &[Subscription]) -> Result<Option<Kind>, String> {
    let version = document["apiVersion"].as_str().unwrap_or_default();
    let Some(name) = document["kind"].as_str() else {
        let is_object = document["metadata"].is_object() && (!version.is_empty() || document["spec"].is_object());
        return if is_object { Err("kind: is required".into()) } else { Ok(None) };
    };
    let names = wanted.iter().map(|to| to.kind.name());
    let Some(kind) =
        schema::closest(name, names).and_then(|name| Kind::ALL.into_iter().find(|kind| kind.name() == name))
    else {
        // No other project has kinds in this group.
        let is_unknown = group(version) == "wakegate.dev" && Kind::ALL.iter().all(|kind| kind.name() != name);
        return if is_unknown { Err("kind: wakegate.dev has no such kind".into()) } else { Ok(None) };
    };
    let expected = kind.api_version();
    // Other projects have kinds with these names too, such as Knative's Service.
    let is_near = ["keda.sh", "http.keda.sh", "wakegate.dev", group(expected)].contains(&group(version))
        || strsim::levenshtein(version, expected) <= 2;
    if group(version).contains('.') && !is_near {
        Ok(None)
    } else if name != kind.name() {
        Err(format!("kind: unknown kind; did you mean {kind}?"))
    } else if version != expected {
        Err(format!("apiVersion: expected {expected}, found {version:?}"))
    } else {
        Ok(Some(kind))
    }
}

fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

fn namespace(document: &Value) -> &str {
    document["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default")
}

fn label(document: &Value) -> String {
    let kind = document["kind"].as_str().unwrap_or("object").escape_debug();
    match document["metadata"]["name"].as_str() {
        Some(name) => format!("{kind} {}/{}", namespace(document).escape_debug(), name.escape_debug()),
        None => format!("{kind} without a name"),
    }
}
