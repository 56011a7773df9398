//! The dashboard's files, served from the binary.
//! They hold no data and need no token: the page asks the API for everything, once signed in.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// Only the page's own files run, and Trusted Types make the browser refuse to parse any string as
/// markup, so a record's text stays text even if the scripts slip.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The route, the content type and the content.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/assets/main.js", SCRIPT, include_str!("main.js")),
    ("/assets/api.js", SCRIPT, include_str!("api.js")),
    ("/assets/view.js", SCRIPT, include_str!("view.js")),
    ("/assets/rates.js", SCRIPT, include_str!("rates.js")),
    ("/assets/jobs.js", SCRIPT, include_str!("jobs.js")),
    ("/assets/actions.js", SCRIPT, include_str!("actions.js")),
    ("/assets/audit.js", SCRIPT, include_str!("audit.js")),
    ("/assets/query.js", SCRIPT, include_str!("query.js")),
    ("/assets/detail.js", SCRIPT, include_str!("detail.js")),
    ("/assets/live.js", SCRIPT, include_str!("live.js")),
    ("/assets/letters.js", SCRIPT, include_str!("letters.js")),
    ("/assets/pages.js", SCRIPT, include_str!("pages.js")),
    ("/assets/past.js", SCRIPT, include_str!("past.js")),
    ("/assets/reset.js", SCRIPT, include_str!("reset.js")),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, content_type, content)| {
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(move || async move { (headers, content) }))
    })
}
