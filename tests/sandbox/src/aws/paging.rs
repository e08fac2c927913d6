//! Pagination. A token contains the last key returned, so the cost of a page depends only on its own items.

use std::ops::RangeInclusive;

use base64::prelude::*;
use serde_json::Value;

use super::{
    error::{Result, SimError},
    fields::Fields,
};

pub struct Pager {
    /// The page starts after this key.
    pub after: String,
    size: usize,
}

impl Pager {
    /// Reads the fields `size` and `token` of the request. The default page size is the maximum of `sizes`.
    pub fn new(request: &Value, [size, token]: [&str; 2], sizes: RangeInclusive<usize>) -> Result<Self> {
        let decoded = BASE64_URL_SAFE_NO_PAD.decode(request.get_str(token).unwrap_or_default());
        let after = decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let after = after.ok_or_else(|| SimError::invalid_parameter(format!("The {token} is not valid.")))?;
        let largest = *sizes.end();
        Ok(Self { after, size: request.get_number_in_range(size, sizes)?.unwrap_or(largest) })
    }

    /// Returns one page and the next page's token. `items` must be in ascending key order.
    pub fn take_page<K: AsRef<str>>(
        &self,
        items: impl IntoIterator<Item = (K, Value)>,
    ) -> (Vec<Value>, Option<String>) {
        let mut items = items.into_iter().skip_while(|(key, _)| key.as_ref() <= self.after.as_str());
        let (keys, page): (Vec<K>, Vec<Value>) = items.by_ref().take(self.size).unzip();
        let token = items.next().and(keys.last()).map(|key| BASE64_URL_SAFE_NO_PAD.encode(key.as_ref()));
        (page, token)
    }
}
