//! Where a bucket is.

use tidepoll_base::error::{Error, Result};

use super::settings::BucketKeys;
use crate::objects::address::{Address, at_endpoint, is_name, variable};

pub fn region_of(keys: &BucketKeys) -> Result<String> {
    let region = keys.region.clone().or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let region = Some(region.unwrap_or_else(|| "us-east-1".into())).filter(|region| is_name(region));
    region.ok_or_else(|| Error::setting("region", "`region` must be a name such as \"eu-west-1\""))
}

pub fn address_of(keys: &BucketKeys, region: &str) -> Result<Address> {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    Address::new(keys.url.expose(), "s3://", "bucket", |bucket| {
        match keys.endpoint.clone().or_else(|| variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])) {
            Some(endpoint) => at_endpoint(&endpoint, bucket),
            // Amazon's certificate covers no such name.
            None if bucket.contains(|char: char| matches!(char, '.' | '_' | 'A'..='Z')) => {
                Ok(format!("https://s3.{region}.{domain}/{bucket}"))
            }
            None => Ok(format!("https://{bucket}.s3.{region}.{domain}")),
        }
    })
}
