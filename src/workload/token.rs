//! Chooses the bearer token: CAPA's while it works, and otherwise one that is signed with the pool's identity.

use crate::model::{bearer_token::BearerToken, workload::WorkloadError};
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

/// Signing can call `sts:AssumeRole`, so an identity without access must not sign for every request.
const MIN_SIGNING_INTERVAL: SignedDuration = SignedDuration::from_secs(30);

pub type TokenSigner = Box<dyn Fn() -> BoxFuture<'static, Result<BearerToken, WorkloadError>> + Send + Sync>;

pub struct TokenSource {
    capa_token: Mutex<Option<CapaToken>>,
    /// Locked while signing, so that concurrent requests share one token.
    signed_token: tokio::sync::Mutex<Option<SignedToken>>,
    sign_token: TokenSigner,
}

struct CapaToken {
    token: BearerToken,
    is_rejected: bool,
}

struct SignedToken {
    token: BearerToken,
    signed_at: Timestamp,
}

impl TokenSource {
    pub fn new(sign_token: TokenSigner) -> Self {
        Self { capa_token: Mutex::default(), signed_token: Default::default(), sign_token }
    }

    /// A rejected token stays rejected until CAPA replaces it.
    pub fn set_capa_token(&self, token: Option<BearerToken>) {
        let mut current = self.capa_token.lock();
        if current.as_ref().map(|current| &current.token) != token.as_ref() {
            *current = token.map(|token| CapaToken { token, is_rejected: false });
        }
    }

    pub(super) async fn get_token(&self, now: Timestamp) -> Result<String, WorkloadError> {
        if let Some(capa) = &*self.capa_token.lock()
            && !capa.is_rejected
            && now < capa.token.expires_at
        {
            return Ok(capa.token.value.clone());
        }
        let mut signed = self.signed_token.lock().await;
        if let Some(signed) = &*signed
            && (now < signed.token.expires_at || now.duration_since(signed.signed_at) < MIN_SIGNING_INTERVAL)
        {
            return Ok(signed.token.value.clone());
        }
        let token = (self.sign_token)().await?;
        Ok(signed.insert(SignedToken { token, signed_at: now }).token.value.clone())
    }

    /// Records a 401 response to the token `value`.
    pub(super) async fn reject_token(&self, value: &str) {
        if let Some(capa) = &mut *self.capa_token.lock()
            && capa.token.value == value
        {
            capa.is_rejected = true;
            return;
        }
        if let Some(signed) = &mut *self.signed_token.lock().await
            && signed.token.value == value
        {
            signed.token.expires_at = Timestamp::MIN;
        }
    }

    /// Makes the next request try CAPA's token again. A 401 can also come from an outage of the authenticator.
    pub(super) fn reset_capa_rejection(&self) {
        if let Some(capa) = &mut *self.capa_token.lock() {
            capa.is_rejected = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use std::sync::atomic::{AtomicI64, Ordering};

    fn at_minute(minute: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute)
    }

    /// The nth token is `signed-n`, and expires at minute 20 n.
    fn create_source() -> TokenSource {
        let counter = AtomicI64::new(1);
        TokenSource::new(Box::new(move || {
            let number = counter.fetch_add(1, Ordering::Relaxed);
            let token = BearerToken { value: format!("signed-{number}"), expires_at: at_minute(20 * number) };
            std::future::ready(Ok(token)).boxed()
        }))
    }

    #[tokio::test]
    async fn capas_token_is_used_until_it_expires_or_is_rejected() {
        let source = create_source();
        let set_capa_token =
            |value: &str| source.set_capa_token(Some(BearerToken { value: value.into(), expires_at: at_minute(14) }));
        set_capa_token("first");
        assert_eq!(source.get_token(at_minute(0)).await.unwrap(), "first");
        source.reject_token("first").await;
        set_capa_token("first");
        assert_eq!(source.get_token(at_minute(1)).await.unwrap(), "signed-1");
        set_capa_token("second");
        assert_eq!(source.get_token(at_minute(2)).await.unwrap(), "second");
        assert_eq!(source.get_token(at_minute(14)).await.unwrap(), "signed-1");
        assert_eq!(source.get_token(at_minute(20)).await.unwrap(), "signed-2");
    }

    #[tokio::test]
    async fn a_rejected_token_is_signed_again_after_the_minimum_interval() {
        let source = create_source();
        source.reject_token(&source.get_token(at_minute(0)).await.unwrap()).await;
        assert_eq!(source.get_token(at_minute(0)).await.unwrap(), "signed-1");
        assert_eq!(source.get_token(at_minute(1)).await.unwrap(), "signed-2");
    }
}
