//! Lists that are shown a page at a time. Each has a parameter of its own, so several can share an address.

use std::num::NonZeroU32;
use std::ops::Range;

use askama::Template;

use crate::web::query::Parameters;

/// The page of a list that an address asks for.
pub(super) struct Paging<'a> {
    path: &'a str,
    query: &'a Parameters,
    /// The name of its parameter, and the id of its section.
    list: &'static str,
    size: usize,
    number: usize,
}

/// The links to the pages before and after. It is empty if the list has only one.
#[derive(Template)]
#[template(path = "pager.html")]
pub(super) struct Pager {
    list: &'static str,
    position: String,
    previous: Option<String>,
    next: Option<String>,
}

impl<'a> Paging<'a> {
    pub fn new(path: &'a str, query: &'a Parameters, list: &'static str, size: usize) -> Self {
        let number = query.get(list).and_then(|number| number.parse().ok()).map_or(1, NonZeroU32::get);
        Self { path, query, list, size, number: number as usize }
    }

    pub fn places(&self) -> Range<usize> {
        (self.number - 1) * self.size..self.number * self.size
    }

    pub fn pager(&self, total: usize) -> Pager {
        let Range { start, end } = self.places();
        let link =
            |number: usize| format!("{}#{}", self.query.with(self.list, number).link(self.path), self.list);
        Pager {
            list: self.list,
            // The list may have shrunk since the link was made.
            position: match start < total {
                true => format!("{}–{} of {total}", start + 1, end.min(total)),
                false => "No more".into(),
            },
            previous: (start > 0).then(|| link((self.number - 1).min(total.div_ceil(self.size).max(1)))),
            next: (end < total).then(|| link(self.number + 1)),
        }
    }
}
