//! Asks one interceptor what it knows of some apps.

use std::net::SocketAddr;
use std::sync::Arc;

use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::merge::Details;
use crate::admin::json;
use crate::net::BoxError;
use crate::scaler::link::{Connection, with_deadline};

const LONGEST_ANSWER: usize = 1 << 20;
/// Well within what an admin port reads of a request's head.
const LONGEST_TARGET: usize = 16 << 10;

/// An interceptor's `/status.json`.
#[derive(Deserialize)]
pub struct Answer {
    pub replica: String,
    pub summary: Load,
    pub checks: Vec<Check>,
    #[serde(rename = "problemCount")]
    pub problem_count: usize,
    pub problems: Vec<Value>,
    pub routes: Vec<Details>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub held: u32,
    pub in_flight: u32,
    pub requests_per_second: f64,
}

#[derive(Deserialize, serde::Serialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    pub state: String,
}

/// `words` select the problems, as on the interceptor's own page.
pub async fn fetch(address: SocketAddr, keys: &[Arc<str>], words: &str) -> Result<Answer, BoxError> {
    let mut connection = with_deadline(Connection::open(address)).await?;
    let mut keys = keys.iter().peekable();
    let mut routes = Vec::new();
    loop {
        let mut target = format!("/status.json?q={}&keys=,", utf8_percent_encode(words, NON_ALPHANUMERIC));
        for key in keys.by_ref() {
            target.extend(utf8_percent_encode(key, NON_ALPHANUMERIC).chain([","]));
            if target.len() >= LONGEST_TARGET {
                break;
            }
        }
        let mut answer = with_deadline(get(&mut connection, &target)).await?;
        routes.append(&mut answer.routes);
        if keys.peek().is_none() {
            return Ok(Answer { routes, ..answer });
        }
    }
}

async fn get(connection: &mut Connection, target: &str) -> Result<Answer, BoxError> {
    let response = connection.get(target).await?;
    if response.status() == StatusCode::FORBIDDEN {
        return Err("its WAKEGATE_STATUS_READERS does not name this scaler".into());
    }
    json::read(response, LONGEST_ANSWER).await
}
