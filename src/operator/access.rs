//! Who may read the operator's metrics: the API server says, by TokenReview and SubjectAccessReview.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use k8s_openapi::api::authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::{Api, PostParams};
use quick_cache::sync::Cache;
use ring::digest::{SHA256, digest};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::client::{Error, within};

/// How long a permission is remembered, and so how long a withdrawn one still works.
const REMEMBER: Duration = Duration::from_mins(1);
const REMEMBERED_TOKENS: usize = 64;
/// Anyone who reaches the port can cause reviews, so only a few run at a time.
const REVIEWS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum Refusal {
    Unauthenticated,
    Forbidden,
    /// The API server could not be asked.
    Undecided,
}

pub struct Access {
    client: kube::Client,
    path: &'static str,
    /// When each token, known by its hash, was last allowed.
    allowed: Cache<Box<[u8]>, Instant>,
    reviews: Semaphore,
}

impl Access {
    /// For reading the non-resource URL `path`.
    pub fn new(client: kube::Client, path: &'static str) -> Self {
        Self { client, path, allowed: Cache::new(REMEMBERED_TOKENS), reviews: Semaphore::new(REVIEWS) }
    }

    pub async fn check(&self, headers: &http::HeaderMap) -> Result<(), Refusal> {
        let token = bearer_token(headers).ok_or(Refusal::Unauthenticated)?;
        let hash: Box<[u8]> = digest(&SHA256, token.as_bytes()).as_ref().into();
        if self.allowed.get(&hash).is_some_and(|at| at.elapsed() < REMEMBER) {
            return Ok(());
        }
        let review = async {
            let _turn = self.reviews.acquire().await;
            let Some(user) = self.authenticate(token).await? else {
                return Ok(Err(Refusal::Unauthenticated));
            };
            let allowed = self.authorize(user).await?;
            Ok(allowed.then_some(()).ok_or(Refusal::Forbidden))
        };
        within(TIMEOUT, review).await.map_err(|error: Error| {
            tracing::warn!(%error, "cannot review a request for metrics");
            Refusal::Undecided
        })??;
        self.allowed.insert(hash, Instant::now());
        Ok(())
    }

    async fn authenticate(&self, token: &str) -> kube::Result<Option<UserInfo>> {
        let mut review = TokenReview::default();
        review.spec.token = Some(token.to_owned());
        let api = Api::all(self.client.clone());
        let status = api.create(&PostParams::default(), &review).await?.status;
        Ok(status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user))
    }

    async fn authorize(&self, user: UserInfo) -> kube::Result<bool> {
        let review = SubjectAccessReview {
            spec: SubjectAccessReviewSpec {
                user: user.username,
                uid: user.uid,
                groups: user.groups,
                extra: user.extra,
                non_resource_attributes: Some(NonResourceAttributes {
                    path: Some(self.path.to_owned()),
                    verb: Some("get".to_owned()),
                }),
                resource_attributes: None,
            },
            ..SubjectAccessReview::default()
        };
        let api = Api::all(self.client.clone());
        let status = api.create(&PostParams::default(), &review).await?.status;
        Ok(status.is_some_and(|status| status.allowed))
    }
}

fn bearer_token(headers: &http::HeaderMap) -> Option<&str> {
    let value = headers.get(http::header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}
