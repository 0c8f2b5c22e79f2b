//! Which routes an answer lists.

use http::Uri;

pub struct Query {
    /// In lower case; all of them must be found.
    pub words: Vec<String>,
    pub state: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    /// Keys of counts. They take the place of the other filters, and each selects one route.
    pub(super) keys: Option<Vec<String>>,
    pub offset: usize,
    pub limit: usize,
}

impl Query {
    pub fn parse(target: &Uri) -> Result<Self, &'static str> {
        let mut query = Self {
            words: Vec::new(),
            state: None,
            namespace: None,
            name: None,
            keys: None,
            offset: 0,
            limit: usize::MAX,
        };
        for (name, value) in parameters(target).filter(|(_, value)| !value.is_empty()) {
            match name {
                "q" => {
                    query.words = format!("{value:.500}").split_whitespace().take(8).map(str::to_lowercase).collect();
                }
                "state" => query.state = Some(value),
                "namespace" => query.namespace = Some(value),
                "name" => query.name = Some(value),
                "keys" => query.keys = Some(value.split(',').map(str::to_owned).collect()),
                "offset" => query.offset = value.parse().map_err(|_| "offset must be a whole number\n")?,
                "limit" => query.limit = value.parse().map_err(|_| "limit must be a whole number\n")?,
                _ => {}
            }
        }
        Ok(query)
    }

    pub fn names(&self, namespace: &str, name: &str) -> bool {
        self.namespace.as_deref().is_none_or(|it| it == namespace) && self.name.as_deref().is_none_or(|it| it == name)
    }

    pub fn finds(&self, text: impl FnOnce() -> String) -> bool {
        self.words.is_empty() || {
            let text = text().to_lowercase();
            self.words.iter().all(|word| text.contains(word))
        }
    }
}

/// The query's names and values, decoded as a form's are.
pub fn parameters(target: &Uri) -> impl Iterator<Item = (&str, String)> {
    target.query().unwrap_or_default().split('&').map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (name, percent_encoding::percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned())
    })
}
