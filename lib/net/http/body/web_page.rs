//! A sign-in or maintenance page often comes with status 200, in place of an API's answer.

use std::sync::LazyLock;

use regex::bytes::Regex;
use reqwest::header::CONTENT_TYPE;
use url::Url;

use crate::http::transport::Reply;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WebPage {
    /// The request never reached the API.
    SignIn,
    /// HTML to which the request was redirected.
    AfterRedirect,
    /// Any other HTML.
    Plain,
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?is-u){text}")).expect("the pattern is valid")
}

const PROLOGUE: &str = r"\A(\xEF\xBB\xBF)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*";
static DOCUMENT: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{PROLOGUE}<(!doctype\s+html|html)[\s>]")));
/// An XML document may start like this too, so it counts only if the content type says HTML.
static FRAGMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r"{PROLOGUE}<(head|body|form|script|style|meta|title|div|span|p|a|h[1-6]|input|center)[\s/>]"))
});
static SIGN_IN_FORM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"<input[^>]*\stype\s*=\s*["']?password|<title>[^<]*\b(sign|log)[ -]?(in|on)\b|name=["']?SAMLRequest"#)
});
static SIGN_IN_PATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"/((sign|log)[_-]?(in|on)|sso|saml2?|authorize|maintenance)([/.]|\z)"));
static SIGN_IN_WORDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b((sign|log)[ -]?(in|on)|maintenance)\b"));
/// Further down, such words may be in the menu of any page.
const WORDS_WITHIN_BYTES: usize = 512;

/// `start` is the reply's body, or as much of it as is at hand.
pub fn web_page(reply: &Reply, start: &[u8]) -> Option<WebPage> {
    let leads_to_sign_in = |url: &Url| SIGN_IN_PATH.is_match(url.path().as_bytes());
    if reply.redirected_from().is_some_and(|asked| leads_to_sign_in(reply.url()) && !leads_to_sign_in(asked)) {
        return Some(WebPage::SignIn);
    }
    let is_labelled_html = reply.header(CONTENT_TYPE).is_some_and(|kind| kind.to_lowercase().contains("html"));
    if !(DOCUMENT.is_match(start) || (is_labelled_html && FRAGMENT.is_match(start))) {
        return None;
    }
    Some(match reply.redirected_from() {
        _ if SIGN_IN_FORM.is_match(start) => WebPage::SignIn,
        Some(_) if SIGN_IN_WORDS.is_match(&start[..start.len().min(WORDS_WITHIN_BYTES)]) => WebPage::SignIn,
        Some(_) => WebPage::AfterRedirect,
        None => WebPage::Plain,
    })
}
