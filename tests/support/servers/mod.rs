//! Real servers on loopback, for the unit tests and the tests of the binary alike.
