//! Keeps text from outside harmless and short in logs, conditions and Events.

/// `text` on one line, with no control characters, in at most `limit` bytes.
pub fn one_line(text: &str, limit: usize) -> String {
    const ELLIPSIS: &str = "...";
    let text = text.trim();
    let cut = text.len() > limit;
    let end = if cut { limit.saturating_sub(ELLIPSIS.len()) } else { limit };
    let line = text[..text.floor_char_boundary(end)].replace(char::is_control, " ");
    if cut { line + ELLIPSIS } else { line }
}

/// The first few of `items`, and how many more there are.
pub fn abbreviate_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `word` as a shell needs it in a command that an operator will paste.
pub fn shell_word(word: &str) -> String {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// An error followed by each of its causes.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_cut_between_characters() {
        assert_eq!(one_line("a\nb\x1b[0m\n", 20), "a b [0m");
        assert_eq!(one_line("ééééé", 8), "éé...");
    }

    #[test]
    fn long_lists_are_counted() {
        assert_eq!(abbreviate_list(1..=7), "1, 2, 3, 4, 5 and 2 more");
    }

    #[test]
    fn pasted_words_stay_one_word() {
        assert_eq!(shell_word("a/b=c"), "a/b=c");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}
