//! Kubernetes resource quantities.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An amount as it is written. Equality is by value, because the API server rewrites `4000` as
/// `4k` and a comparison of the text would never settle.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Quantity(String);

impl Quantity {
    pub fn count(count: u64) -> Self {
        Self(count.to_string())
    }

    pub fn bytes(bytes: u64) -> Self {
        let units = [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
        match units.into_iter().find(|(_, shift)| bytes != 0 && bytes.trailing_zeros() >= *shift) {
            Some((suffix, shift)) => Self(format!("{}{suffix}", bytes >> shift)),
            None => Self::count(bytes),
        }
    }

    pub fn thousandths(thousandths: u64) -> Self {
        match thousandths % 1000 {
            0 => Self::count(thousandths / 1000),
            _ => Self(format!("{thousandths}m")),
        }
    }

    /// Accepts what is not negative.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(text.to_owned())).filter(|quantity| quantity.in_thousandths().is_some())
    }

    /// Whether Kubernetes can read `text`, which may be negative.
    pub fn is_well_formed(text: &str) -> bool {
        Amount::parse(text).is_some()
    }

    /// Accepts what an extended resource may be: whole, not negative, and within 64 bits.
    pub fn whole(text: &str) -> Option<Self> {
        let amount = Amount::parse(text)?;
        let is_whole = !amount.is_rounded && amount.thousandths % 1000 == 0;
        let fits = !amount.is_negative && i64::try_from(amount.thousandths / 1000).is_ok();
        if is_whole && fits { Some(Self(text.to_owned())) } else { None }
    }

    /// Rounded up, as Kubernetes does. `None` if it is negative, malformed or out of range.
    pub fn in_thousandths(&self) -> Option<u128> {
        let amount = Amount::parse(&self.0)?;
        if amount.is_negative { None } else { Some(amount.thousandths) }
    }
}

const BINARY_SUFFIXES: [(&str, u32); 6] =
    [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];
const DECIMAL_SUFFIXES: [(&str, i32); 10] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("", 0),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

struct Amount {
    is_negative: bool,
    thousandths: u128,
    is_rounded: bool,
}

impl Amount {
    /// Reads a sign, a decimal number, and a suffix or an exponent such as `e3`.
    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let mut exponent = 3 - i32::try_from(fraction.len()).ok()?;
        if let Some((_, bits)) = BINARY_SUFFIXES.iter().find(|(known, _)| *known == suffix) {
            digits = digits.checked_mul(1 << bits)?;
        } else if let Some((_, power)) = DECIMAL_SUFFIXES.iter().find(|(known, _)| *known == suffix)
        {
            exponent += power;
        } else {
            exponent = exponent.checked_add(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?;
        }
        let is_negative = text.starts_with('-') && digits != 0;
        let scale = 10_u128.checked_pow(exponent.unsigned_abs())?;
        Some(if exponent >= 0 {
            Self { is_negative, thousandths: digits.checked_mul(scale)?, is_rounded: false }
        } else {
            let is_rounded = !digits.is_multiple_of(scale);
            Self { is_negative, thousandths: digits.div_ceil(scale), is_rounded }
        })
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
            || self.in_thousandths().is_some_and(|value| other.in_thousandths() == Some(value))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (a, b) in [("4000", "4k"), ("2048Ki", "2Mi"), ("1.5Gi", "1536Mi"), ("2", "2000m")] {
            assert_eq!(Quantity::whole(a).unwrap(), Quantity::whole(b).unwrap());
        }
        assert_ne!(Quantity::count(1000), Quantity::bytes(1024));
    }

    #[test]
    fn every_form_that_kubernetes_takes_is_read() {
        let read = |text| Quantity::parse(text)?.in_thousandths();
        for (text, thousandths) in [
            ("1e3", 1_000_000),
            ("1E-3", 1),
            ("+1", 1000),
            ("100u", 1),
            ("2500000n", 3),
            (".5", 500),
            ("5.", 5000),
            ("-0", 0),
            ("1E", 10_u128.pow(21)),
        ] {
            assert_eq!(read(text), Some(thousandths), "{text}");
        }
        for bad in ["1e", "1K", "1e3Ki", "1e1.5", "--1", "+-1", "1e999999999", "1e-999999999"] {
            assert!(!Quantity::is_well_formed(bad), "{bad}");
        }
        assert!(Quantity::is_well_formed("-1") && read("-1").is_none());
    }

    #[test]
    fn only_whole_amounts_are_resources() {
        for bad in ["", "-1", "0.5", "1500m", "4 GB", "1.2.3", "Ki", "9999999999999999999999"] {
            assert!(Quantity::whole(bad).is_none(), "{bad}");
        }
    }

    #[test]
    fn written_amounts_read_back() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let amount = rng.u64(..1 << 20) << rng.u32(..44);
            assert_eq!(Quantity::bytes(amount).in_thousandths(), Some(u128::from(amount) * 1000));
            assert_eq!(Quantity::thousandths(amount).in_thousandths(), Some(amount.into()));
        }
    }
}
