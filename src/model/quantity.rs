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

    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(text.to_owned())).filter(|quantity| quantity.in_thousandths().is_some())
    }

    /// Accepts what an extended resource may be: whole, not negative, and within 64 bits.
    pub fn whole(text: &str) -> Option<Self> {
        let quantity = Self(text.to_owned());
        let value = quantity.in_thousandths()?;
        (value % 1000 == 0 && i64::try_from(value / 1000).is_ok()).then_some(quantity)
    }

    /// `None` if it is negative, malformed, out of range or finer than a thousandth.
    pub fn in_thousandths(&self) -> Option<u128> {
        let end = self.0.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(self.0.len());
        let (number, suffix) = self.0.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let power = |units: [&str; 6]| (1..).zip(units).find(|(_, u)| *u == suffix).map(|p| p.0);
        let scale = match suffix {
            "m" => 1,
            "" => 1000,
            _ => match power(["k", "M", "G", "T", "P", "E"]) {
                Some(power) => 1000 * 1000_u128.pow(power),
                None => 1000 * 1024_u128.pow(power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])?),
            },
        };
        let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(scale)?;
        let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
        (scaled % divisor == 0).then_some(scaled / divisor)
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
