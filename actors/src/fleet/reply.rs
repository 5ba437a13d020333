//! The way back to a caller.

use ractor::RpcReplyPort;

use crate::refusal::Refusal;

pub(crate) type Reply<T> = RpcReplyPort<Result<T, Refusal>>;

/// Sends the answer, unless the caller has gone away.
pub(crate) fn answer<T>(reply: Reply<T>, result: Result<T, Refusal>) {
    let _ = reply.send(result);
}
