use crate::{Arithmetic, Number};

#[test]
fn a_quotient_is_exact_if_its_digits_end() {
    let quotient = |left, right| {
        let (left, right) = (Number::parse(left).unwrap(), Number::parse(right).unwrap());
        left.calculate(Arithmetic::Divide, &right).map(|result| (result.to_string(), result.decimal().is_some()))
    };
    for (left, right, expected) in
        [("1", "8", "0.125"), ("-2.10", "0.7", "-3"), ("21", "-600", "-0.035"), ("0", "3", "0")]
    {
        assert_eq!(quotient(left, right), Some((expected.to_owned(), true)));
    }
    assert_eq!(quotient("1", "6"), Some(("0.16666666666666666".to_owned(), false)));
    assert_eq!([quotient("1", "0.00"), quotient("0", "0")], [None, None]);
}
