//! The dashboard's tokens, and the cookies that stand for them.

use axum::http::HeaderMap;
use axum::http::header;
use sha2::{Digest, Sha256};

use super::headers::{constant_time_eq, text};
use super::role::Role;
use crate::digest::hex;

const COOKIE_SECONDS: u32 = 30 * 24 * 3600;

pub(super) struct Tokens {
    grants: Vec<Grant>,
    /// A browser shares cookies between ports, so the name holds ours.
    cookie_name: String,
}

/// A token, and what it lets one do.
pub(super) struct Grant {
    token: String,
    pub role: Role,
}

impl Tokens {
    pub fn new(operator: String, viewer: Option<String>, port: u16) -> Self {
        let viewer = viewer.map(|token| Grant { token, role: Role::Viewer });
        let grants = [Grant { token: operator, role: Role::Operator }].into_iter().chain(viewer).collect();
        Self { grants, cookie_name: format!("drover-{port}") }
    }

    pub fn for_token(&self, token: &str) -> Option<&Grant> {
        self.grants.iter().find(|grant| constant_time_eq(token, &grant.token))
    }

    pub fn for_cookie(&self, request: &HeaderMap) -> Option<&Grant> {
        let cookies =
            text(request, header::COOKIE)?.split(';').filter_map(|cookie| cookie.trim().split_once('='));
        let mut ours = cookies.filter(|(name, _)| *name == self.cookie_name);
        ours.find_map(|(_, value)| self.grants.iter().find(|grant| constant_time_eq(value, &grant.cookie())))
    }

    /// The `Set-Cookie` that signs a browser in, or out.
    pub fn cookie(&self, grant: Option<&Grant>, request: &HeaderMap) -> String {
        let (value, seconds) = grant.map_or((String::new(), 0), |grant| (grant.cookie(), COOKIE_SECONDS));
        let is_tls = text(request, header::ORIGIN).is_some_and(|origin| origin.starts_with("https:"));
        let secure = if is_tls { "; Secure" } else { "" };
        format!("{}={value}; Path=/; HttpOnly; SameSite=Lax; Max-Age={seconds}{secure}", self.cookie_name)
    }
}

impl Grant {
    /// What a change needs beside the cookie, which servers on other ports see too. The page keeps it where no other
    /// port can reach it.
    pub fn key(&self) -> Option<String> {
        self.role.can_act().then(|| hex(&Sha256::digest(format!("changes {}", self.token))))
    }

    /// A digest, since a token of the user's may hold characters that a cookie cannot.
    fn cookie(&self) -> String {
        hex(&Sha256::digest(&self.token))
    }
}
