//! What a reply with a status of success says about itself: that it is an error, a sign-in page, or one page of several.

mod errors;
mod outline;
mod paging;
mod web_page;
mod xml;

pub use self::errors::{Complaint, SentFields, complaint, may_complain, reports_error};
pub use self::outline::Outline;
pub use self::paging::{
    More, is_cursor, is_numbered_page, list_path, more_pages, next_link, next_url, total, total_in,
};
pub use self::web_page::{WebPage, web_page};

/// `nextPage`, `next_page` and `Next-Page` are all `nextpage`.
fn plain_name(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// XML and headers spell a boolean as text.
fn boolean(value: &serde_json::Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok())
}

#[cfg(test)]
mod tests;
