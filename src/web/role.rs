//! What the holder of a token may do.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Operator,
    Viewer,
}

impl Role {
    pub fn can_act(self) -> bool {
        self == Self::Operator
    }
}
