//! The words of the kernel's tables.

pub fn number(word: &str) -> Option<f64> {
    word.parse().ok()
}

/// `word` if it is safe within a metric's name.
pub fn name_part(word: &str) -> Option<&str> {
    let is_safe = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_safe { Some(word) } else { None }
}
