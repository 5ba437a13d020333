//! Talking to agents on Slack and Discord, through their stand-ins.

/// Makes two tests of each `fn(Room)`: one for each service.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn slack() {
                super::$test(super::Room::slack());
            }

            #[test]
            fn discord() {
                super::$test(super::Room::discord());
            }
        }
    )+};
}

mod access;
mod approvals;
mod connections;
mod conversations;
mod crashes;
mod earlier;
mod files;
mod replies;
mod room;
