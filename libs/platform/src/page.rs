//! Keyset paging. A token holds the last key shown, and fits only the request that it came from.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};
use serde::Serialize;
use tonic::Status;

use crate::error::{exceeded, internal, invalid};

pub const DEFAULT_SIZE: u32 = 100;
pub const MAX_SIZE: u32 = 1000;

pub struct Page {
    pub size: usize,
    /// The key of the last item of the page before; empty on the first page.
    pub after: String,
    binding: String,
}

impl Page {
    /// `request` is whatever selects the list, such as its name, tenant and filters.
    pub fn new(size: u32, token: &str, request: impl Serialize) -> Result<Self, Status> {
        if size > MAX_SIZE {
            return Err(exceeded(format!("page_size is over the limit of {MAX_SIZE}")));
        }
        let binding = hex::encode(&digest(&SHA256, &serde_json::to_vec(&request).map_err(internal)?).as_ref()[..8]);
        let after = match token {
            "" => String::new(),
            token => BASE64_URL_SAFE_NO_PAD
                .decode(token)
                .ok()
                .and_then(|bytes| Some(str::from_utf8(&bytes).ok()?.strip_prefix(&binding)?.to_owned()))
                .ok_or_else(|| invalid("page_token does not belong to this request"))?,
        };
        Ok(Self { size: if size == 0 { DEFAULT_SIZE } else { size } as usize, after, binding })
    }

    /// For SQL's `LIMIT`: one more than the page holds, to learn whether another page follows.
    pub fn limit(&self) -> i64 {
        self.size as i64 + 1
    }

    /// Cuts `items` to the page's size, and gives the next page's token, which is empty at the end.
    pub fn finish<T>(&self, items: &mut Vec<T>, key: impl Fn(&T) -> String) -> String {
        if items.len() <= self.size {
            return String::new();
        }
        items.truncate(self.size);
        self.token(&items.last().map(key).unwrap_or_default())
    }

    /// This page of a whole list that is in memory, and the next page's token. The key is the position.
    pub fn of<T>(&self, all: Vec<T>) -> (Vec<T>, String) {
        let start: usize = self.after.parse().unwrap_or(0);
        let mut items = all.into_iter().skip(start).collect();
        let token = self.finish(&mut items, |_| (start + self.size).to_string());
        (items, token)
    }

    /// The token of the page that follows the item with this key.
    pub fn token(&self, key: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(format!("{}{key}", self.binding))
    }
}
