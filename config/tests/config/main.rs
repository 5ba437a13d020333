//! Tests of the loader, through its public items.

mod chat;
mod checkout;
mod cluster;
mod inputs;
mod load;
mod pipelines;
mod secrets;
mod support;
mod work_source;
